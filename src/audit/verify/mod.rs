//! Recomputes every command from the journal, and compares with what the command topic holds.

mod hashes;
mod published;

use std::fmt;

use anyhow::Result;
use indicatif::ProgressBar;
use serde::Serialize;

pub use self::hashes::RunningHash;
use self::published::{Published, Slice, Stretches};
use super::journal::{Journal, Period, all_bounds, describe};
use super::text::Plain;
use crate::engine::{Driver, Effects};
use crate::kafka::{Admin, Bounds, Connection, Reader};
use crate::model::{Command, Finding, Span, Text, Time};

/// What one pass holds in memory. A shard with more is gone through again for each further slice of the ids.
const COMMANDS_PER_PASS: u64 = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    /// The journal calls for it, and the topic does not have it.
    Missing,
    /// The topic has its id with other content.
    Altered,
    /// The journal does not call for it.
    Forged,
    /// The journal no longer leads to a hash that was kept.
    HashMismatch,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub difference: Fault,
    pub id: Option<Text>,
    pub detail: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Verification {
    pub verified: u64,
    /// Records that only repeat a verified command.
    pub repeats: u64,
    /// Commands that are not on the topic and need not be yet.
    pub unacknowledged: u64,
    /// Commands that Kafka has deleted, being older than `audit_retention`.
    pub expired: u64,
    pub differences: u64,
    pub kept_hashes_checked: u64,
    pub running_hashes: Vec<RunningHash>,
}

struct Verifier<'a> {
    journal: Journal,
    commands: Vec<Bounds>,
    /// For each shard, the journal offset below which every command is on the topic.
    acknowledged: Vec<u64>,
    kept: &'a [RunningHash],
    show: &'a (dyn Fn(&Difference) -> Result<()> + Sync),
}

/// `kept` are the running hashes that an earlier verification gave.
pub fn verify(
    connection: Connection,
    period: Period,
    progress: ProgressBar,
    kept: &[RunningHash],
    show: &(dyn Fn(&Difference) -> Result<()> + Sync),
) -> Result<Verification> {
    // In this order, a running service can neither seem to owe a command nor to have sent one too many.
    let (admin, names) = (Admin::new(&connection)?, &connection.names);
    let shards: Vec<_> =
        (0..describe(&admin, &names.journal)?.partitions).map(|shard| (&*names.journal, shard)).collect();
    let commits = Reader::new(&connection, &names.shards_group)?.committed(&shards)?;
    let commands = all_bounds(&admin, &names.commands, describe(&admin, &names.commands)?.partitions)?;
    let journal = Journal::with_admin(connection, admin, period, progress)?;

    // Kafka forgets the offsets of a group that has long been idle. Nothing is under way then.
    let acknowledged = commits.into_iter().map(|commit| commit.map_or(u64::MAX, |commit| commit.offset)).collect();
    let verifier = Verifier { journal, commands, acknowledged, kept, show };
    let mut total = Verification::default();
    for part in verifier.journal.each_shard(|reader, shard| verifier.verify_shard(reader, shard))? {
        total.verified += part.verified;
        total.repeats += part.repeats;
        total.unacknowledged += part.unacknowledged;
        total.expired += part.expired;
        total.differences += part.differences;
        total.kept_hashes_checked += part.kept_hashes_checked;
        total.running_hashes.extend(part.running_hashes);
    }
    for hash in kept.iter().filter(|hash| !verifier.still_reaches(hash)) {
        total.differences += 1;
        show(&hash.mismatch("the journal no longer reaches that far"))?;
    }
    Ok(total)
}

impl Verifier<'_> {
    fn still_reaches(&self, hash: &RunningHash) -> bool {
        self.journal.extents.get(hash.shard as usize).is_some_and(|extent| hash.offset <= extent.bounds.end)
    }

    fn verify_shard(&self, reader: &Reader, shard: u32) -> Result<Verification> {
        let stretches = Stretches::find(&self.journal, &self.commands, shard)?;
        let (passes, mut tally) = (stretches.records().div_ceil(COMMANDS_PER_PASS).max(1), Verification::default());
        for number in 0..passes {
            let published = Published::read(&self.journal, reader, &stretches, Slice { number, of: passes })?;
            self.pass(reader, shard, published, &mut tally)?;
        }
        Ok(tally)
    }

    fn pass(&self, reader: &Reader, shard: u32, published: Published, tally: &mut Verification) -> Result<()> {
        let (journal, extent) = (&self.journal, self.journal.extent(shard));
        let mut driver = journal.driver_before(reader, shard, extent.period.start)?;
        let recomputed_from = driver.engine().latest_arrival() + Span::TICK;
        let is_first = published.slice.number == 0;
        let mut check = Check {
            verifier: self,
            published,
            tally,
            json: Vec::new(),
            is_owed: false,
            expired_before: Time::MIN,
            failure: Ok(()),
        };
        let go_on = |driver: &Driver, check: &mut Check| {
            if is_first {
                check.compare_hashes(driver, extent.period.end);
            }
            check.prepare_for_next(driver);
            // A command may be sent long after its time, as it is when revoking was paused.
            check.failure.is_ok() && (driver.next_offset() < extent.period.end || check.published.has_unmatched())
        };
        if go_on(&driver, &mut check) {
            journal.fold(reader, &mut driver, extent.bounds.end, &mut check, go_on)?;
        }
        for difference in check.published.unmatched(recomputed_from.max(journal.period.from.unwrap_or(Time::MIN))) {
            check.report(&difference);
        }
        check.failure
    }
}

/// Looks each recomputed command up among those that were published.
struct Check<'a> {
    verifier: &'a Verifier<'a>,
    published: Published,
    tally: &'a mut Verification,
    json: Vec<u8>,
    /// The journal record in hand has been acknowledged.
    is_owed: bool,
    expired_before: Time,
    failure: Result<()>,
}

impl Check<'_> {
    fn report(&mut self, difference: &Difference) {
        self.tally.differences += 1;
        if self.failure.is_ok() {
            self.failure = (self.verifier.show)(difference);
        }
    }

    fn prepare_for_next(&mut self, driver: &Driver) {
        let engine = driver.engine();
        self.is_owed = driver.next_offset() < self.verifier.acknowledged[engine.shard() as usize];
        if self.verifier.commands.iter().any(|bounds| bounds.earliest > 0) {
            self.expired_before = Time::now() - engine.rules().audit_retention;
        }
    }

    fn compare_hashes(&mut self, driver: &Driver, end: u64) {
        let (shard, offset) = (driver.engine().shard(), driver.next_offset());
        let now = || RunningHash { shard, offset, hash: hex::encode(driver.running_hash()) };
        for kept in self.verifier.kept.iter().filter(|kept| (kept.shard, kept.offset) == (shard, offset)) {
            self.tally.kept_hashes_checked += 1;
            if *kept != now() {
                self.report(&kept.mismatch(&format!("the journal now gives {}", now().hash)));
            }
        }
        if offset == end {
            self.tally.running_hashes.push(now());
        }
    }
}

impl Effects for Check<'_> {
    fn command(&mut self, command: &Command<'_>) {
        if !self.published.slice.holds(command.id.as_str()) {
            return;
        }
        self.json.clear();
        command.write_json(&mut self.json);
        let found = self.published.find(command, &self.json);
        if !self.verifier.journal.period.contains(command.time) {
            return;
        }
        match found {
            Some(records) => {
                self.tally.verified += u64::from(records > 0);
                self.tally.repeats += records.saturating_sub(1);
            }
            // It is reported as altered once all that the journal calls for is known.
            None if self.published.has_unmatched_id(command) => {}
            None if !self.is_owed => self.tally.unacknowledged += 1,
            None if command.time < self.expired_before => self.tally.expired += 1,
            None => {
                let detail = format!("the journal calls for {}", String::from_utf8_lossy(&self.json));
                self.report(&Difference { difference: Fault::Missing, id: Some(command.id.as_str().into()), detail });
            }
        }
    }

    fn finding(&mut self, _: Time, _: &Finding) {}
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.id.as_ref().map(|id| format!(" {}", Plain(id))).unwrap_or_default();
        write!(out, "{}{id}: {}", self.difference, Plain(&self.detail))
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.running_hashes.iter().try_for_each(|hash| writeln!(out, "{hash}"))?;
        write!(out, "{} commands verified, {} differences", self.verified, self.differences)?;
        let asides = [
            (self.repeats, "repeats"),
            (self.unacknowledged, "not yet acknowledged"),
            (self.expired, "past their retention"),
            (self.kept_hashes_checked, "kept hashes checked"),
        ];
        asides.iter().filter(|(count, _)| *count > 0).try_for_each(|(count, what)| write!(out, ", {count} {what}"))
    }
}
