//! Brings a newly gained shard to where its last owner stopped speaking: a checkpoint, then the journal, in silence.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tracing::{error, info, warn};

use super::checkpoints;
use super::node::{Node, ShardState};
use super::ownership::{Gained, Handover};
use crate::engine::{Driver, Silence};
use crate::kafka::{Bounds, Member, Reader};
use crate::model::{Rules, UnreadableRecord};
use crate::store::Checkpoint;

pub struct Restored {
    pub shard: u32,
    pub tenure: u64,
    pub driver: Driver,
    /// Journal bytes folded since the checkpoint.
    pub replayed_bytes: u64,
    /// Where the journal ended when the shard was gained.
    pub journal_end: u64,
}

/// The way to one worker.
pub struct WorkerInlet {
    sender: Sender<Restored>,
    /// Its checkpoints are opened one at a time, since each is in memory twice meanwhile.
    opening: Mutex<()>,
}

impl WorkerInlet {
    pub fn new(sender: Sender<Restored>) -> Arc<Self> {
        Arc::new(Self { sender, opening: Mutex::new(()) })
    }
}

pub struct Restorer {
    node: Arc<Node>,
    member: Arc<Member>,
    gained: Gained,
    workers: Vec<Arc<WorkerInlet>>,
}

impl Restorer {
    pub fn new(node: Arc<Node>, member: Arc<Member>, gained: Gained, workers: Vec<Arc<WorkerInlet>>) -> Self {
        Self { node, member, gained, workers }
    }

    pub fn run(self) -> Result<()> {
        let reader = Reader::new(&self.node.connection, &self.node.connection.names.intake_group)?;
        loop {
            let Ok((shard, tenure)) = self.gained.receiver.lock().recv() else { return Ok(()) };
            let cell = &self.node.shards[shard as usize];
            if cell.tenure.load(SeqCst) != tenure {
                continue;
            }
            match self.restore(&reader, shard, tenure) {
                Ok(restored) => drop(self.worker_for(shard).sender.send(restored)),
                Err(error) if error.is::<UnreadableRecord>() => {
                    error!(shard, "the shard is stopped: {error:#}");
                    *cell.state.lock() = ShardState::Stopped;
                }
                Err(_) if cell.tenure.load(SeqCst) != tenure => {}
                Err(error) => {
                    warn!(shard, "cannot restore the shard: {error:#}; trying again");
                    thread::sleep(Duration::from_secs(1));
                    // To the back of the queue, so that it does not keep the other shards waiting.
                    self.gained.sender.send((shard, tenure))?;
                }
            }
        }
    }

    fn worker_for(&self, shard: u32) -> &WorkerInlet {
        &self.workers[shard as usize % self.workers.len()]
    }

    fn restore(&self, reader: &Reader, shard: u32, tenure: u64) -> Result<Restored> {
        let (node, began) = (&self.node, Instant::now());
        let (cell, journal) = (&node.shards[shard as usize], &node.connection.names.journal);
        let commit = self.member.committed(&[shard])?.remove(0);
        let handover = commit.and_then(|commit| Some((commit.offset, Handover::of(&commit, node)?.checkpointed)));
        let bounds = node.admin.bounds_of(journal, shard)?;
        let (spoken, checkpointed) = handover.unwrap_or_default();
        ensure!(
            spoken <= bounds.end,
            "{journal} ends at offset {}, and had reached {spoken}: Kafka has lost records",
            bounds.end
        );

        let on_disk = handover.and_then(|_| self.read_disk(shard, checkpointed, bounds));
        let (from, loaded) = match on_disk {
            Some(loaded) => ("disk", Some(loaded)),
            None => {
                let stored = checkpoints::fetch((&**node).into(), reader, shard, u64::MAX, |_, checkpoint| {
                    // A deposed owner may have written it late.
                    ensure!(checkpoint.manifest.next_offset >= bounds.earliest, "the journal is trimmed beyond it");
                    self.load(checkpoint)
                })?;
                (if stored.is_some() { "kafka" } else { "journal" }, stored)
            }
        };
        let (mut driver, bytes) =
            loaded.unwrap_or_else(|| (Driver::new(shard, node.shard_count(), Rules::default()), 0));
        let start = driver.next_offset();
        ensure!(
            start >= bounds.earliest,
            "{journal} starts at offset {}, and no checkpoint reaches that",
            bounds.earliest
        );

        let mut replayed_bytes = 0;
        reader.scan(journal, shard, start..spoken, |offset, record| {
            ensure!(cell.tenure.load(SeqCst) == tenure, "it has moved on");
            replayed_bytes += record.len() as u64;
            driver
                .apply_record(offset, record, &mut Silence)
                .map(drop)
                .with_context(|| format!("{journal} offset {offset}"))
        })?;
        cell.acknowledged.fetch_max(driver.next_offset(), SeqCst);
        cell.checkpointed.store(if from == "disk" { checkpointed } else { start }, SeqCst);
        cell.checkpoint_bytes.store(bytes, SeqCst);
        node.metrics.restores.with_label_values(&[from]).inc();
        info!(shard, from, replayed_bytes, millis = began.elapsed().as_millis() as u64, "restored a shard");
        Ok(Restored { shard, tenure, driver, replayed_bytes, journal_end: bounds.end })
    }

    /// A copy that is damaged, another journal's or older than Kafka's is discarded.
    fn read_disk(&self, shard: u32, checkpointed: u64, journal: Bounds) -> Option<(Driver, u64)> {
        let folder = self.node.folder.as_ref()?;
        let usable = |checkpoint: Checkpoint| {
            let manifest = &checkpoint.manifest;
            ensure!(
                (manifest.journal, manifest.shard) == (self.node.journal_id, shard),
                "it belongs to another journal or shard"
            );
            ensure!(
                (checkpointed.max(journal.earliest)..=journal.end).contains(&manifest.next_offset),
                "it is out of date"
            );
            self.load(checkpoint)
        };
        folder.read(shard).and_then(|found| found.map(usable).transpose()).unwrap_or_else(|error| {
            info!(shard, "the checkpoint on disk is discarded: {error:#}");
            folder.discard(shard).unwrap_or_else(|error| warn!("{error:#}"));
            None
        })
    }

    fn load(&self, checkpoint: Checkpoint) -> Result<(Driver, u64)> {
        let _alone = self.worker_for(checkpoint.manifest.shard).opening.lock();
        let bytes = checkpoint.bytes.len() as u64;
        Ok((checkpoint.open()?.into(), bytes))
    }
}
