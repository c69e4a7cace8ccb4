//! Reads this instance's share of the source partitions. Partition p of each source goes with shard p modulo their number.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::warn;

use super::cursors::CursorStore;
use super::intake::{Cursor, Intake, Outlet, Survey};
use super::node::{Node, Phase};
use super::output::Output;
use super::rhythm::Rhythm;
use super::survey::Surveys;
use crate::formats::{Input, Unavailable};
use crate::kafka::{Polled, ReadError, Reader};
use crate::model::{Entry, Finding, Rejection, Time};
use crate::telemetry::Throttle;

const TICK: Duration = Duration::from_millis(25);
/// How long entries gather in a backlog, or if they stop nothing. Many small records cost the broker dear.
const BATCH_TIME: Duration = Duration::from_millis(100);
/// The pause between two fetches of a backlog is not its end.
const BACKLOG_PAUSE: Duration = Duration::from_millis(15);
/// A shard whose partition takes no writes must not keep the others from their events.
const INTRODUCTION_PATIENCE: Duration = Duration::from_secs(5);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How many records are read between looks at the clock.
const STRIDE: usize = 512;

type Cursors = Vec<(usize, u32, Cursor)>;

pub struct SourceReader {
    node: Arc<Node>,
    reader: Reader,
    rhythm: Rhythm,
    intake: Intake,
    store: CursorStore,
    output: Output<Cursors>,
    surveys: Surveys,
    latest: Option<Survey>,
    /// Partitions that wait for a survey begun after this instant, which can tell whether their cursor is still good.
    opening: BTreeMap<(usize, u32), (Instant, Option<Cursor>)>,
    /// Positions that the reader may still show, and that mean nothing in a re-created topic.
    closed_at: BTreeMap<(usize, u32), u64>,
    rebalances: u64,
    flushed_at: Instant,
    sealed_at: Instant,
    trouble: Throttle,
}

impl Outlet for Output<Cursors> {
    fn now(&mut self) -> Time {
        loop {
            match self.node.clock.now() {
                Some(now) => return now,
                None => thread::sleep(Duration::from_millis(2)),
            }
        }
    }

    fn journal(&mut self, shard: u32, record: &[u8]) {
        Output::journal(self, shard, record);
    }

    fn rejection(&mut self, rejection: &Rejection) {
        Output::rejection(self, rejection);
    }

    fn finding(&mut self, finding: &Finding) {
        Output::finding(self, Time::now(), finding);
    }
}

impl SourceReader {
    pub fn new(node: Arc<Node>, surveys: Surveys) -> Result<Self> {
        Ok(Self {
            reader: Reader::following(&node.connection, &node.connection.names.intake_group)?,
            // The count only tunes, so a start does not fail for want of it.
            rhythm: Rhythm::new(node.admin.brokers(&node.connection.names.journal).unwrap_or(1)),
            intake: Intake::new(&node.settings.sources, &node.settings.avro, node.shard_count())?,
            store: CursorStore::new(node.clone())?,
            output: Output::new(node.clone()),
            latest: None,
            opening: BTreeMap::new(),
            closed_at: BTreeMap::new(),
            rebalances: 0,
            flushed_at: Instant::now(),
            sealed_at: Instant::now(),
            trouble: Throttle::new(),
            node,
            surveys,
        })
    }

    pub fn run(mut self) -> Result<()> {
        // Only at start, so that instances with different files do not change the rules at each rebalance.
        self.intake.push(&self.node.introduction());
        self.intake.push_rules(&self.node.settings.rules, self.output.now());
        self.intake.push(&Entry::EngineVersion(crate::engine::ENGINE_VERSION));
        self.intake.flush(&mut self.output);
        // Once a partition knows the writer, it lets no record overtake another.
        self.output.finish(Vec::new(), Some(Instant::now() + INTRODUCTION_PATIENCE));
        self.node.is_introduced.store(true, SeqCst);
        let (mut ticked, mut backlog_until) = (Instant::now(), Instant::now());
        while !self.node.has_reached(Phase::Stopping) {
            let is_waiting = self.intake.is_pressing() || !self.opening.is_empty();
            if !self.read(if is_waiting { TICK / 5 } else { TICK })? {
                backlog_until = Instant::now() + BACKLOG_PAUSE;
            }
            let in_backlog = Instant::now() < backlog_until;
            if ticked.elapsed() >= if in_backlog { BATCH_TIME } else { TICK } || !self.opening.is_empty() {
                self.tick()?;
                ticked = Instant::now();
            }
            if !in_backlog {
                self.intake.flush_pressing(&mut self.output);
            }
        }
        self.intake.flush(&mut self.output);
        let last = self.output.finish(self.intake.cursors().collect(), None);
        self.commit(&last.unwrap_or_default(), true);
        Ok(())
    }

    /// Reads what is ready, up to a stride. Returns whether that was all.
    fn read(&mut self, mut timeout: Duration) -> Result<bool> {
        self.output.begin_input(false);
        for count in 0..STRIDE {
            let error = match self.reader.poll(std::mem::take(&mut timeout)) {
                Polled::Record(record) => {
                    let input =
                        Input { value: record.value(), headers: &record.headers(), timestamp: record.timestamp() };
                    let (sources, partition) = (&self.node.settings.sources, record.partition());
                    if let Some(source) = sources.iter().position(|source| record.is_from(&source.topic))
                        && self.intake.take(source, partition, record.offset(), input, &mut self.output).is_err()
                    {
                        self.reader.remove(self.topic(source), partition)?;
                    }
                    continue;
                }
                Polled::Nothing => {
                    self.rhythm.note_read(count);
                    return Ok(true);
                }
                Polled::Broken(error) => error,
            };
            self.recover(&error)?;
        }
        self.rhythm.note_backlog();
        Ok(false)
    }

    /// Reads again from the cursor, which a survey will have checked by then. Other partitions go on meanwhile.
    fn recover(&mut self, error: &ReadError) -> Result<()> {
        for (source, partition, _) in self.intake.cursors().collect::<Cursors>() {
            let topic = self.topic(source);
            if error.place.as_ref().is_none_or(|place| (place.0.as_str(), place.1) == (topic, partition)) {
                if self.trouble.allows() {
                    warn!(topic, partition, "reading the source stopped, and starts again where it was: {error}");
                }
                self.reopen(source, partition)?;
            }
        }
        Ok(())
    }

    fn replace_reader(&mut self, new: Reader) -> Result<()> {
        let old = std::mem::replace(&mut self.reader, new);
        // Closing it waits for the brokers.
        thread::spawn(move || drop(old));
        let mut read = self.intake.cursors().filter(|(source, partition, _)| !self.intake.is_held(*source, *partition));
        read.try_for_each(|(source, partition, cursor)| self.reader.add(self.topic(source), partition, cursor.next))
    }

    fn source_of(&self, topic: &str) -> Option<usize> {
        self.node.settings.sources.iter().position(|source| source.topic == topic)
    }

    fn topic(&self, source: usize) -> &str {
        &self.node.settings.sources[source].topic
    }

    fn reopen(&mut self, source: usize, partition: u32) -> Result<()> {
        self.skip_markers();
        // The reader has already left a partition with a held record, at a position just past it.
        let is_held = self.intake.is_held(source, partition);
        let cursor = self.intake.close(source, partition);
        self.closed_at.extend(cursor.map(|cursor| ((source, partition), cursor.next + u64::from(is_held))));
        self.opening.insert((source, partition), (Instant::now(), cursor));
        if is_held { Ok(()) } else { self.reader.remove(self.topic(source), partition) }
    }

    fn retry_held(&mut self) -> Result<()> {
        for (source, partition, offset) in self.intake.held().collect::<Vec<_>>() {
            match self.intake.retry(source, partition, &mut self.output) {
                Ok(()) => self.reader.add(self.topic(source), partition, offset + 1)?,
                Err(Unavailable::Outage(cause)) if self.trouble.allows() => {
                    warn!(topic = self.topic(source), partition, offset, "the source is paused: {cause}; trying again");
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        let rebalances = self.node.rebalances.load(SeqCst);
        if std::mem::replace(&mut self.rebalances, rebalances) != rebalances {
            self.follow_ownership()?;
        }
        while let Ok((began, survey)) = self.surveys.results.try_recv() {
            self.follow_topics(began, &survey)?;
            self.latest = Some(survey.clone());
            self.intake.note(survey);
            self.follow_ownership()?;
        }
        self.retry_held()?;
        let (has_marks, commits) = (self.intake.awaits_records(), self.sealed_at.elapsed() >= COMMIT_INTERVAL);
        if has_marks {
            self.skip_markers();
        }
        // A cursor may be committed only if all before it has been sent.
        if has_marks || commits || self.flushed_at.elapsed() >= BATCH_TIME {
            self.flushed_at = Instant::now();
            self.intake.flush(&mut self.output);
        }
        if commits {
            let stretch = std::mem::replace(&mut self.sealed_at, Instant::now()).elapsed();
            self.output.seal(self.intake.cursors().collect());
            self.measure();
            if let Some(reader) = self.rhythm.better_reader(stretch, &self.node.connection) {
                self.replace_reader(reader)?;
            }
        }
        if let Some(cursors) = self.output.settled() {
            self.commit(&cursors, false);
        }
        Ok(())
    }

    fn skip_markers(&mut self) {
        for (topic, partition, position) in self.reader.positions() {
            if let Some(source) = self.source_of(&topic)
                && self.closed_at.get(&(source, partition)) != Some(&position)
            {
                self.closed_at.remove(&(source, partition));
                self.intake.skip_to(source, partition, position);
            }
        }
    }

    fn is_ours(&self, partition: u32) -> bool {
        self.node.shards[(partition % self.node.shard_count()) as usize].is_owned()
    }

    fn follow_ownership(&mut self) -> Result<()> {
        let reading: Vec<_> = self.intake.cursors().map(|(source, partition, _)| (source, partition)).collect();
        for &(source, partition) in &reading {
            if !self.is_ours(partition) {
                self.reopen(source, partition)?;
            }
        }
        let opening = std::mem::take(&mut self.opening);
        self.opening = opening.into_iter().filter(|((_, partition), _)| self.is_ours(*partition)).collect();

        let topics = self.latest.iter().flat_map(|survey| survey.topics.iter().enumerate());
        let all = topics.flat_map(|(source, topic)| {
            (0..topic.as_ref().map_or(0, |topic| topic.partitions.len() as u32)).map(move |number| (source, number))
        });
        let is_new = |key: &(usize, u32)| {
            self.is_ours(key.1) && reading.binary_search(key).is_err() && !self.opening.contains_key(key)
        };
        let new: Vec<_> = all.filter(is_new).collect();
        if new.is_empty() {
            return Ok(());
        }
        let named: Vec<_> = new.iter().map(|(source, partition)| (self.topic(*source), *partition)).collect();
        match self.store.load(&named) {
            Ok(cursors) => {
                self.opening.extend(new.into_iter().zip(cursors).map(|(key, cursor)| (key, (Instant::now(), cursor))));
                self.surveys.hurry();
            }
            Err(error) if self.trouble.allows() => warn!("{error:#}; trying again"),
            Err(_) => {}
        }
        Ok(())
    }

    fn follow_topics(&mut self, began: Instant, survey: &Survey) -> Result<()> {
        for (source, partition, cursor) in self.intake.cursors().collect::<Cursors>() {
            if survey.topics[source].as_ref().is_none_or(|topic| topic.id != cursor.topic_id) {
                self.reopen(source, partition)?;
            }
        }
        for ((source, partition), (since, resume)) in std::mem::take(&mut self.opening) {
            let topic = survey.topics[source].as_ref().filter(|_| since <= began);
            match topic.and_then(|topic| Some((topic.id, (*topic.partitions.get(partition as usize)?)?))) {
                Some(found) => {
                    let offset = self.intake.open(source, partition, found, resume, survey.time);
                    self.reader.add(self.topic(source), partition, offset)?;
                }
                None => drop(self.opening.insert((source, partition), (since, resume))),
            }
        }
        Ok(())
    }

    fn commit(&mut self, cursors: &Cursors, is_last: bool) {
        let sources = &self.node.settings.sources;
        let ours = cursors.iter().filter(|(_, partition, _)| self.is_ours(*partition));
        let named: Vec<_> =
            ours.map(|(source, partition, cursor)| (sources[*source].topic.as_str(), *partition, *cursor)).collect();
        self.store.save(&named, is_last);
    }

    fn measure(&mut self) {
        let mut lags = vec![0; self.node.settings.sources.len()];
        for (source, partition, cursor) in self.intake.cursors() {
            let topic = self.latest.as_ref().and_then(|survey| survey.topics[source].as_ref());
            let bounds = topic.and_then(|topic| *topic.partitions.get(partition as usize)?);
            lags[source] += bounds.map_or(0, |bounds| bounds.end.saturating_sub(cursor.next));
        }
        for (source, lag) in lags.into_iter().enumerate() {
            let (counts, metrics, topic) = (self.intake.take_counts(source), &self.node.metrics, self.topic(source));
            metrics.source_lag.with_label_values(&[topic]).set(lag as i64);
            for (outcome, count) in
                [("accepted", counts.accepted), ("ignored", counts.ignored), ("rejected", counts.rejected)]
            {
                metrics.records.with_label_values(&[topic, outcome]).inc_by(count);
            }
        }
    }
}
