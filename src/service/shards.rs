//! Applies the journal to restored shards, and sends what they decide.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tracing::{error, warn};

use super::checkpoints::{Snapshots, upkeep_interval};
use super::dispatch::Feed;
use super::node::{Node, Phase, ShardState};
use super::output::Output;
use super::restore::Restored;
use super::tally::Tally;
use crate::engine::{Effects, Notice};
use crate::kafka::{Polled, ReadError, Reader};
use crate::model::{Batches, Command, Entry, Finding, Message, Order, Origin, Time};

const TICK: Duration = Duration::from_millis(50);
/// A journal record this large is part of a backlog, which is over once none has come for a while.
const BACKLOG_BYTES: usize = 16 * 1024;
const BACKLOG_PAUSE: Duration = Duration::from_millis(500);
/// Below this much journal, replaying it is quicker than fetching a checkpoint.
const MIN_CHECKPOINT_GROWTH: u64 = 4 * 1024 * 1024;

/// The next offset of each shard.
type Offsets = Vec<(u32, u64)>;

struct Served {
    tenure: u64,
    next_offset: u64,
    /// Its revocations go to the providers once it has read this far.
    journal_end: u64,
    /// Journal bytes since the last snapshot.
    growth: u64,
    snapshot_at: Instant,
    last_snapshot_taken: bool,
}

pub struct Worker {
    node: Arc<Node>,
    reader: Reader,
    restored: Receiver<Restored>,
    served: BTreeMap<u32, Served>,
    speaker: Speaker,
    snapshots: Snapshots,
    backlog_until: Instant,
}

struct Speaker {
    output: Output<Offsets>,
    messages: Batches,
    /// The arrival of the messages that wait.
    message_time: Time,
    feed: Feed,
    tally: Tally,
    /// Whose record is being applied.
    shard: u32,
}

impl Speaker {
    fn flush(&mut self) {
        self.messages.flush(self.message_time, |shard, record| self.output.journal(shard, record));
    }
}

impl Effects for Speaker {
    fn command(&mut self, command: &Command<'_>) {
        if let Order::Decided(decision) = command.data
            && let Some(caller) = decision.ticket.and_then(|ticket| self.output.node.waiting.lock().remove(&ticket))
        {
            // A caller that has just given up says so in the journal.
            let _ = caller.send(decision.clone());
        }
        self.output.command(command);
    }

    fn finding(&mut self, time: Time, finding: &Finding) {
        self.tally.finding(finding);
        self.output.finding(time, finding);
    }

    fn notice(&mut self, notice: Notice<'_>) {
        self.tally.notice(&notice);
        self.feed.notice(self.shard, notice);
    }

    fn message(&mut self, shard: u32, time: Time, origin: Origin, message: Message) {
        if time != self.message_time {
            self.flush();
            self.message_time = time;
        }
        if self.messages.push_to(shard, Some(origin), &Entry::Message(message)) {
            self.flush();
        }
    }
}

impl Worker {
    pub fn new(node: Arc<Node>, snapshots: Snapshots, feed: Feed) -> Result<(Sender<Restored>, Self)> {
        let (sender, restored) = channel();
        let reader = Reader::following(&node.connection, &node.connection.names.intake_group)?;
        let speaker = Speaker {
            output: Output::new(node.clone()),
            messages: Batches::new(node.shard_count()),
            message_time: Time::MIN,
            feed,
            tally: Tally::new(&node.metrics),
            shard: 0,
        };
        Ok((
            sender,
            Self { node, reader, restored, served: BTreeMap::new(), speaker, snapshots, backlog_until: Instant::now() },
        ))
    }

    pub fn run(mut self) -> Result<()> {
        let mut ticked = Instant::now();
        while !self.node.has_reached(Phase::Stopping) {
            let is_changing = self.node.has_reached(Phase::Checkpointing) || self.node.is_restoring();
            let tick = if is_changing { TICK / 10 } else { TICK };
            self.read(tick)?;
            if ticked.elapsed() >= tick {
                ticked = Instant::now();
                self.tick()?;
            }
        }
        let last = self.speaker.output.finish(self.offsets(), None);
        self.acknowledge(last.unwrap_or_default());
        Ok(())
    }

    fn read(&mut self, timeout: Duration) -> Result<()> {
        let (shard, offset, error) = match self.reader.poll(timeout) {
            Polled::Nothing => return Ok(()),
            Polled::Broken(error) => return self.read_again(&error),
            Polled::Record(record) => {
                let (shard, offset) = (record.partition(), record.offset());
                let mut driver = self.node.shards[shard as usize].driver.blocking_write();
                let Some((served, driver)) = self.served.get_mut(&shard).zip(driver.as_mut()) else { return Ok(()) };
                self.speaker.shard = shard;
                let is_backlog = record.value().len() >= BACKLOG_BYTES;
                if is_backlog {
                    self.backlog_until = Instant::now() + BACKLOG_PAUSE;
                }
                self.speaker.output.begin_input(is_backlog);
                let applied = driver.apply_record(offset, record.value(), &mut self.speaker);
                self.speaker.flush();
                let Err(error) = applied else {
                    (served.next_offset, served.growth) = (offset + 1, served.growth + record.value().len() as u64);
                    return Ok(());
                };
                (shard, offset, error)
            }
        };
        error!(shard, offset, "the shard is stopped: {error}");
        self.release(shard, ShardState::Stopped)
    }

    fn read_again(&self, error: &ReadError) -> Result<()> {
        let journal = &self.node.connection.names.journal;
        ensure!(!error.is_out_of_range(), "{journal} has lost records that were not yet applied");
        warn!("reading {journal} stopped, and starts again where it was: {error}");
        std::thread::sleep(Duration::from_millis(500));
        self.offsets().into_iter().try_for_each(|(shard, offset)| {
            self.reader.remove(journal, shard).and_then(|()| self.reader.add(journal, shard, offset))
        })
    }

    fn offsets(&self) -> Offsets {
        self.served.iter().map(|(shard, served)| (*shard, served.next_offset)).collect()
    }

    fn acknowledge(&self, offsets: Offsets) {
        for (shard, offset) in offsets {
            self.node.shards[shard as usize].acknowledged.fetch_max(offset, SeqCst);
        }
    }

    fn tick(&mut self) -> Result<()> {
        self.speaker.output.seal(self.offsets());
        self.speaker.tally.flush();
        self.follow_ownership()?;
        let (now, is_ending) = (Time::now(), self.node.has_reached(Phase::Checkpointing));
        let in_backlog = Instant::now() < self.backlog_until;
        // One snapshot is taken at a time, so the shard that has waited longest asks first.
        let mut by_age: Vec<_> = self.served.iter_mut().collect();
        by_age.sort_by_key(|(_, served)| served.snapshot_at);
        for (&shard, served) in by_age {
            let cell = &self.node.shards[shard as usize];
            let driver = cell.driver.blocking_read();
            let Some(driver) = driver.as_ref() else { continue };
            *cell.state.lock() = ShardState::Serving(driver.engine().status(now));
            if served.next_offset >= served.journal_end {
                self.speaker.feed.begin(shard, served.tenure, driver.engine());
            }
            let is_due = if is_ending {
                !served.last_snapshot_taken
            } else {
                served.is_checkpoint_due(cell.checkpoint_bytes.load(SeqCst), in_backlog, &self.node)
            };
            if is_due && self.node.folder.is_some() && self.snapshots.offer(shard, || driver.snapshot()) {
                (served.growth, served.snapshot_at) = (0, Instant::now());
                served.last_snapshot_taken = is_ending;
            }
        }
        if let Some(offsets) = self.speaker.output.settled() {
            self.acknowledge(offsets);
        }
        Ok(())
    }

    fn follow_ownership(&mut self) -> Result<()> {
        let restored: Vec<_> = self.restored.try_iter().collect();
        let tenure = |node: &Node, shard: u32| node.shards[shard as usize].tenure.load(SeqCst);
        let lost = self.served.iter().filter(|(shard, served)| served.tenure != tenure(&self.node, **shard));
        for shard in lost.map(|(shard, _)| *shard).collect::<Vec<_>>() {
            self.release(shard, ShardState::Elsewhere)?;
        }
        for restored in restored {
            if restored.tenure == tenure(&self.node, restored.shard) {
                self.adopt(restored)?;
            }
        }
        Ok(())
    }

    fn adopt(
        &mut self,
        Restored { shard, tenure, driver, replayed_bytes: growth, journal_end }: Restored,
    ) -> Result<()> {
        let (cell, next_offset) = (&self.node.shards[shard as usize], driver.next_offset());
        self.node.check_mode(driver.engine())?;
        *cell.driver.blocking_write() = Some(driver);
        cell.owes_checkpoint.store(self.node.folder.is_some(), SeqCst);
        let snapshot_at = Instant::now();
        self.served.insert(
            shard,
            Served { tenure, next_offset, journal_end, growth, snapshot_at, last_snapshot_taken: false },
        );
        self.reader.add(&self.node.connection.names.journal, shard, next_offset)
    }

    fn release(&mut self, shard: u32, state: ShardState) -> Result<()> {
        let cell = &self.node.shards[shard as usize];
        self.served.remove(&shard);
        self.speaker.feed.end(shard);
        *cell.state.lock() = state;
        cell.owes_checkpoint.store(false, SeqCst);
        let driver = cell.driver.blocking_write().take();
        // Freeing a large table would hold up the other shards.
        std::thread::spawn(move || drop(driver));
        self.reader.remove(&self.node.connection.names.journal, shard)
    }
}

impl Served {
    /// Growth in proportion to the state bounds both the cost per event and the time to restore. A backlog is exposure,
    /// so while one is being worked off the checkpoint waits longer; in quiet times it costs nothing to have it sooner.
    fn is_checkpoint_due(&self, last_size: u64, in_backlog: bool, node: &Node) -> bool {
        let size = MIN_CHECKPOINT_GROWTH.max(last_size);
        let age = self.snapshot_at.elapsed();
        let multiple = match (in_backlog, age < Duration::from_secs(120)) {
            (true, _) => 12,
            (false, true) => 6,
            (false, false) => 1,
        };
        self.growth >= multiple * size || age >= upkeep_interval(node)
    }
}
