//! Keeps how far each source partition has been read: as the intake group's offsets, and as a copy that outlasts them.
//!
//! Kafka drops a group's offsets when their topic is deleted, and after a week without a commit. Those are just the
//! times when records are destroyed unread, and without the copy they would look like a first start.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::intake::Cursor;
use super::node::Node;
use crate::kafka::{Commit, Reader, Receipt};
use crate::model::TopicId;

/// A copy that lags only means that more is read again.
const COPY_INTERVAL: Duration = Duration::from_secs(60);

/// Kept with each committed offset.
#[derive(Serialize, Deserialize)]
struct Binding {
    version: u8,
    journal: TopicId,
    topic: TopicId,
    stream: TopicId,
}

/// A record of the cursors topic.
#[derive(Serialize, Deserialize)]
struct Copy {
    topic: String,
    partition: u32,
    next: u64,
    binding: Binding,
}

pub struct CursorStore {
    node: Arc<Node>,
    committer: Reader,
    copied: BTreeMap<(String, u32), (Instant, Cursor)>,
}

impl CursorStore {
    pub fn new(node: Arc<Node>) -> Result<Self> {
        let committer = Reader::new(&node.connection, &node.connection.names.intake_group)?;
        Ok(Self { node, committer, copied: BTreeMap::new() })
    }

    /// `None` for a partition that has never been read.
    pub fn load(&self, partitions: &[(&str, u32)]) -> Result<Vec<Option<Cursor>>> {
        let resume = |commit: Commit| Some(self.cursor(serde_json::from_str(&commit.metadata).ok()?, commit.offset));
        let mut cursors: Vec<_> =
            self.committer.committed(partitions)?.into_iter().map(|commit| resume(commit?)).collect();
        if cursors.contains(&None) {
            let mut copies = self.read_copies()?;
            for (cursor, (topic, partition)) in cursors.iter_mut().zip(partitions) {
                *cursor = cursor.or(copies.remove(&((*topic).to_owned(), *partition)));
            }
        }
        Ok(cursors)
    }

    fn read_copies(&self) -> Result<BTreeMap<(String, u32), Cursor>> {
        let (names, mut copies) = (&self.node.connection.names, BTreeMap::new());
        let bounds = self.node.admin.bounds_of(&names.cursors, 0)?;
        if bounds.earliest < bounds.end {
            let reader = Reader::new(&self.node.connection, &names.intake_group)?;
            reader.scan(&names.cursors, 0, bounds.earliest..bounds.end, |_, record| {
                if let Ok(Copy { topic, partition, next, binding }) = serde_json::from_slice(record) {
                    copies.insert((topic, partition), self.cursor(binding, next));
                }
                Ok(())
            })?;
        }
        Ok(copies)
    }

    /// What went into another journal must be read again, and is a gap if it no longer can be.
    fn cursor(&self, binding: Binding, next: u64) -> Cursor {
        let next = if binding.journal == self.node.journal_id { next } else { 0 };
        Cursor { topic_id: binding.topic, stream_id: binding.stream, next }
    }

    fn binding(&self, cursor: &Cursor) -> Binding {
        Binding { version: 1, journal: self.node.journal_id, topic: cursor.topic_id, stream: cursor.stream_id }
    }

    /// The journal must have acknowledged everything before these. The last call waits for Kafka.
    pub fn save(&mut self, cursors: &[(&str, u32, Cursor)], is_last: bool) {
        let (receipt, pending) = Receipt::new();
        for &(topic, partition, cursor) in cursors {
            let is_due = |(at, copied): &(Instant, Cursor)| {
                copied.stream_id != cursor.stream_id
                    || (*copied != cursor && (is_last || at.elapsed() >= COPY_INTERVAL))
            };
            if self.copied.get(&(topic.to_owned(), partition)).is_none_or(is_due) {
                let copy = Copy { topic: topic.into(), partition, next: cursor.next, binding: self.binding(&cursor) };
                let (key, value) = (format!("{topic}/{partition}"), serde_json::json!(copy).to_string());
                let cursors_topic = &self.node.connection.names.cursors;
                self.node.journal.send(cursors_topic, Some(0), Some(&key), value.as_bytes(), &receipt);
                self.copied.insert((copy.topic, partition), (Instant::now(), cursor));
            }
        }
        drop(receipt);
        let commits = cursors.iter().map(|(topic, partition, cursor)| {
            let metadata = serde_json::json!(self.binding(cursor)).to_string();
            (*topic, *partition, Commit { offset: cursor.next, metadata })
        });
        // A commit that fails only means that more is read again after a restart.
        if let Err(error) = self.committer.commit(&commits.collect::<Vec<_>>(), is_last) {
            debug!("{error:#}");
        }
        if is_last {
            // A write that fails has stopped the instance already.
            let _ = pending.blocking_recv();
        }
    }
}
