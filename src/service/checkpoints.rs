//! Writes checkpoints off the shards' threads, finds them in Kafka again, and trims behind them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tracing::{debug, info, warn};

use super::node::{Node, Phase};
use crate::engine::Snapshot;
use crate::kafka::{Admin, Reader, Receipt, Writer};
use crate::model::TopicId;
use crate::store::{Checkpoint, Manifest, StateFolder, decode_versioned, encode_versioned};
use crate::telemetry::Throttle;

const PAGE_BYTES: usize = 512 * 1024;
const PASSED_OVER: &str = "a checkpoint in Kafka is passed over";

/// A record of the checkpoints topic. A deposed owner's pages may lie among them, so each names its checkpoint.
#[derive(Serialize, Deserialize)]
enum Piece<'a> {
    Page {
        digest: [u8; 32],
        position: u64,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    Manifest {
        manifest: Manifest,
        first_page: u64,
    },
}

/// Takes one snapshot at a time: each one that waits makes its shard copy the rows that it changes.
#[derive(Clone)]
pub struct Snapshots {
    sender: Sender<(u32, Snapshot)>,
    busy: Arc<AtomicBool>,
}

pub struct ToWrite {
    receiver: Receiver<(u32, Snapshot)>,
    busy: Arc<AtomicBool>,
}

pub fn channel() -> (Snapshots, ToWrite) {
    let ((sender, receiver), busy) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
    (Snapshots { sender, busy: busy.clone() }, ToWrite { receiver, busy })
}

impl Snapshots {
    /// Returns whether it was taken.
    pub fn offer(&self, shard: u32, take: impl FnOnce() -> Snapshot) -> bool {
        !self.busy.swap(true, SeqCst) && self.sender.send((shard, take())).is_ok()
    }
}

/// How often a quiet shard is checkpointed, and any shard trimmed.
pub fn upkeep_interval(node: &Node) -> Duration {
    (Duration::from(node.settings.rules.audit_retention) / 4)
        .clamp(Duration::from_secs(1), Duration::from_secs(6 * 3600))
}

pub fn write_all(node: &Node, to_write: ToWrite) -> Result<()> {
    // On Linux this is for the calling thread alone. A checkpoint can wait, and a revocation cannot.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(5);
    let failure = node.failure.clone();
    let writer = Writer::new(&node.connection, move |error| failure.raise(error))?;
    let mut trimmed: HashMap<u32, Instant> = HashMap::new();
    for (shard, snapshot) in to_write.receiver {
        let (cell, timer) = (&node.shards[shard as usize], node.metrics.checkpoint_seconds.start_timer());
        let is_last = node.has_reached(Phase::Checkpointing);
        let checkpoint = Checkpoint::of(&snapshot, node.journal_id, shard)?;
        drop(snapshot);
        // A successor speaks only from the checkpoint on, so all before it must be safe.
        while cell.acknowledged.load(SeqCst) < checkpoint.manifest.next_offset {
            if node.has_reached(Phase::Leaving) {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(2));
        }
        if let Some(folder) = &node.folder {
            keep_on_disk(node, folder, &checkpoint);
        }
        let first_page = publish(node, &writer, &checkpoint)?;
        cell.checkpointed.fetch_max(checkpoint.manifest.next_offset, SeqCst);
        cell.checkpoint_bytes.store(checkpoint.bytes.len() as u64, SeqCst);
        debug!(shard, bytes = checkpoint.bytes.len(), seconds = timer.stop_and_record(), "wrote a checkpoint");
        drop(checkpoint);
        if is_last {
            cell.owes_checkpoint.store(false, SeqCst);
        } else if trimmed.get(&shard).is_none_or(|at| at.elapsed() >= upkeep_interval(node)) {
            trimmed.insert(shard, Instant::now());
            trim(node, shard, first_page).unwrap_or_else(|error| warn!(shard, "{error:#}"));
        }
        to_write.busy.store(false, SeqCst);
    }
    Ok(())
}

fn keep_on_disk(node: &Node, folder: &StateFolder, checkpoint: &Checkpoint) {
    if let Err(error) = folder.write(checkpoint) {
        node.metrics.checkpoint_failures.inc();
        warn!(
            shard = checkpoint.manifest.shard,
            "cannot keep the checkpoint on disk, so a restart will fetch it from Kafka: {error:#}"
        );
    }
}

/// Returns the offset of its first page.
fn publish(node: &Node, writer: &Writer, Checkpoint { manifest, bytes }: &Checkpoint) -> Result<u64> {
    let write = |pieces: &mut dyn Iterator<Item = Piece<'_>>| {
        let (receipt, pending) = Receipt::new();
        for piece in pieces {
            writer.send(
                &node.connection.names.checkpoints,
                Some(manifest.shard),
                None,
                &encode_versioned(&piece),
                &receipt,
            );
        }
        drop(receipt);
        pending.blocking_recv().map(|delivery| delivery.offset).context("a checkpoint was not written")
    };
    let pages = (0..).step_by(PAGE_BYTES).zip(bytes.chunks(PAGE_BYTES));
    let first_page =
        write(&mut pages.map(|(position, bytes)| Piece::Page { digest: manifest.digest, position, bytes }))?;
    write(&mut [Piece::Manifest { manifest: manifest.clone(), first_page }].into_iter())?;
    Ok(first_page)
}

/// Where one journal's checkpoints are.
#[derive(Clone, Copy)]
pub struct Shelf<'a> {
    pub admin: &'a Admin,
    pub topic: &'a str,
    pub journal: TopicId,
}

impl<'a> From<&'a Node> for Shelf<'a> {
    fn from(node: &'a Node) -> Self {
        Self { admin: &node.admin, topic: &node.connection.names.checkpoints, journal: node.journal_id }
    }
}

/// What `open` makes of the latest whole checkpoint that it accepts, among those whose manifest is below the offset
/// `before`. It is also given the offset of the first page. An earlier checkpoint serves as well, with more journal.
pub fn fetch<T>(
    Shelf { admin, topic, journal }: Shelf<'_>,
    reader: &Reader,
    shard: u32,
    before: u64,
    open: impl Fn(u64, Checkpoint) -> Result<T>,
) -> Result<Option<T>> {
    let bounds = admin.bounds_of(topic, shard)?;
    let (mut end, mut window) = (bounds.end.min(before), 1_u64);
    let unreadable = Throttle::new();
    while end > bounds.earliest {
        let start = end.saturating_sub(window).max(bounds.earliest);
        let mut manifests = Vec::new();
        reader.scan(topic, shard, start..end, |offset, record| {
            match decode_versioned(record) {
                Ok(Piece::Manifest { manifest, first_page }) => {
                    manifests.push((manifest, first_page.max(bounds.earliest)..offset));
                }
                Err(error) if unreadable.allows() => warn!(shard, offset, "{PASSED_OVER}: {error:#}"),
                _ => {}
            }
            Ok(())
        })?;
        for (manifest, pages) in manifests.into_iter().rev().filter(|(manifest, _)| manifest.journal == journal) {
            let mut whole = Vec::new();
            reader.scan(topic, shard, pages.clone(), |_, record| {
                if let Ok(Piece::Page { digest, position, bytes }) = decode_versioned(record)
                    && (digest, position) == (manifest.digest, whole.len() as u64)
                {
                    whole.extend_from_slice(bytes);
                }
                Ok(())
            })?;
            match Checkpoint::verified(manifest, whole).and_then(|checkpoint| open(pages.start, checkpoint)) {
                Ok(opened) => return Ok(Some(opened)),
                Err(error) => warn!(shard, offset = pages.end, "{PASSED_OVER}: {error:#}"),
            }
        }
        (end, window) = (start, window.saturating_mul(4));
    }
    Ok(None)
}

/// Deletes what is behind the latest checkpoint that is older than `audit_retention`, is not the newest, and reads back.
fn trim(node: &Node, shard: u32, newest: u64) -> Result<()> {
    let (names, admin) = (&node.connection.names, &node.admin);
    // The rules in force, which may not be those of this instance's file.
    let retention = node.shards[shard as usize]
        .driver
        .blocking_read()
        .as_ref()
        .map(|driver| driver.engine().rules().audit_retention);
    let Some((now, retention)) = node.clock.now().zip(retention) else { return Ok(()) };
    let Some(recent) = admin.offset_at(&names.checkpoints, shard, now - retention)? else {
        return Ok(());
    };
    if recent == admin.bounds_of(&names.checkpoints, shard)?.earliest {
        return Ok(());
    }
    let reader = Reader::new(&node.connection, &names.intake_group)?;
    let open = |first_page, checkpoint: Checkpoint| Ok((first_page, checkpoint.open()?.next_offset()));
    if let Some((first_page, offset)) = fetch(node.into(), &reader, shard, recent.min(newest), open)? {
        // Checkpoints first: one that is left without its journal would be of no use.
        admin.delete_before(&names.checkpoints, shard, first_page)?;
        admin.delete_before(&names.journal, shard, offset)?;
        info!(shard, offset, "trimmed the journal");
    }
    Ok(())
}
