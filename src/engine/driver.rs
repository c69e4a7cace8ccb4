//! Feeds an engine from its journal, dropping repeats. Serving, restoring and replaying all go through here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::context::{Effects, Notice};
use super::shard::{Engine, EngineState};
use super::table::LOOKAHEAD;
use crate::model::{Entry, Origin, Record, Rules, Stream, Subject, Text, Time, UnreadableRecord};

/// Raise it with any release that may revoke where the one before did not. A new owner folds the journal in silence up
/// to where the last one spoke, so such a revocation would otherwise be open with no command.
pub const ENGINE_VERSION: u32 = 1;

pub struct Driver {
    engine: Engine,
    progress: Progress,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Progress {
    next_offset: u64,
    /// Each record's hash, keyed by the one before.
    running_hash: [u8; 32],
    /// The last entry taken from each stream.
    high_water: BTreeMap<Stream, (u64, u32)>,
}

/// A shard as it was between two records. Taking one is quick; encoding it can be left to another thread.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    progress: Progress,
    engine: EngineState,
}

impl Snapshot {
    pub fn next_offset(&self) -> u64 {
        self.progress.next_offset
    }

    pub fn running_hash(&self) -> [u8; 32] {
        self.progress.running_hash
    }

    pub fn runs(&self) -> usize {
        self.engine.runs.len()
    }
}

impl From<Snapshot> for Driver {
    fn from(snapshot: Snapshot) -> Self {
        Self { engine: snapshot.engine.into(), progress: snapshot.progress }
    }
}

impl Driver {
    pub fn new(shard: u32, shards: u32, rules: Rules) -> Self {
        Self { engine: Engine::new(shard, shards, rules), progress: Progress::default() }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn next_offset(&self) -> u64 {
        self.progress.next_offset
    }

    pub fn running_hash(&self) -> [u8; 32] {
        self.progress.running_hash
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot { progress: self.progress.clone(), engine: self.engine.snapshot() }
    }

    /// Applies the journal record at `offset`, and returns how many entries it held. After an error the shard must stop.
    pub fn apply_record(
        &mut self,
        offset: u64,
        bytes: &[u8],
        effects: &mut dyn Effects,
    ) -> Result<u32, UnreadableRecord> {
        let mut record = Record::open(bytes)?;
        self.begin(offset);
        let mut ahead = Vec::new();
        while !record.is_read() {
            ahead.extend(record.by_ref().take(LOOKAHEAD));
            self.preload(ahead.iter().flatten().map(|(_, entry)| entry));
            for pair in ahead.drain(..) {
                match pair? {
                    (_, Entry::EngineVersion(version)) if version > ENGINE_VERSION => {
                        return Err(UnreadableRecord::Engine(version));
                    }
                    (origin, entry) => self.apply(record.arrival, origin, entry, effects),
                }
            }
        }
        self.progress.running_hash = blake3::keyed_hash(&self.progress.running_hash, bytes).into();
        Ok(self.engine.world.clock.entry)
    }

    /// For up to [`LOOKAHEAD`] entries that are about to be applied. It changes nothing.
    pub(super) fn preload<'a>(&self, entries: impl Iterator<Item = &'a Entry>) {
        self.engine.runs.preload(entries.filter_map(run_of));
    }

    pub(super) fn begin(&mut self, offset: u64) {
        let clock = &mut self.engine.world.clock;
        (clock.position.offset, clock.entry) = (offset, 0);
        self.progress.next_offset = offset + 1;
    }

    pub(super) fn apply(&mut self, arrival: Time, origin: Option<Origin>, entry: Entry, effects: &mut dyn Effects) {
        if origin.is_none_or(|origin| self.is_news(origin)) {
            let clock = &self.engine.world.clock;
            effects.notice(Notice::Applying { now: clock.now.max(arrival), position: clock.position, entry: &entry });
            self.engine.apply(arrival, entry, effects);
            effects.notice(Notice::Applied(&self.engine));
        }
        self.engine.world.clock.entry += 1;
    }

    fn is_news(&mut self, Origin { stream, offset, index }: Origin) -> bool {
        let Some(last) = self.progress.high_water.get_mut(&stream) else {
            self.progress.high_water.insert(stream, (offset, index));
            return true;
        };
        let is_news = (offset, index) > *last;
        *last = (offset, index).max(*last);
        is_news
    }
}

fn run_of(entry: &Entry) -> Option<&Text> {
    let Entry::Event(event) = entry else { return None };
    let Subject::Run(run_id) = event.body.subject() else { return None };
    Some(run_id)
}
