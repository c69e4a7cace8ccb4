//! The journal: everything that can change a decision, and the bytes that hold it.
//!
//! A record is its format version, its arrival as 8 little-endian bytes, and then postcard-encoded pairs of an
//! optional origin and an entry. Enums only ever grow at the end.

use serde::{Deserialize, Serialize};

use super::{
    Body, Credential, Event, GrantRevoked, Message, Note, Operation, Outcome, Rules, RunNotice, Subject, Sweep, Text,
    Time,
};

pub const JOURNAL_VERSION: u8 = 1;
const HEADER_BYTES: usize = 9;
/// With the largest event on top, a record still fits Kafka's default limit of 1 MB.
const FULL_BYTES: usize = 256 * 1024;

/// Large parts are boxed, since an entry is moved many times on its way to the rules.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Event(Box<Event>),
    Mark(Mark),
    /// Every source has been read to this time, with nothing unseen. Files use it in place of marks.
    Advance(Time),
    Rules(Box<Rules>),
    Message(Message),
    Outcome(Box<Credential>, Outcome),
    Gap(Gap),
    Operation {
        by: Text,
        why: Note,
        action: Operation,
    },
    /// The HTTP call with this ticket gave up waiting, so a permit given to it was never delivered.
    Abandoned {
        run_id: Text,
        request_id: Text,
        family: Text,
        ticket: u64,
    },
    /// An instance with this version of the engine has started.
    EngineVersion(u32),
    Sweep(Box<Sweep>),
}

/// Everything that the listed source partitions held at `time` is in the journal before this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub time: Time,
    /// Every source that exists, also those of which this instance reads nothing.
    pub sources: Vec<MarkedSource>,
    /// A configured source does not exist.
    pub incomplete: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MarkedSource {
    pub topic_id: TopicId,
    pub partitions: u32,
    pub read: Vec<u32>,
}

/// A hash of a topic's name and Kafka's id for it. A re-created topic has another, so its offsets are not taken for repeats.
pub type TopicId = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub topic: Text,
    pub partition: i32,
    pub kind: GapKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GapKind {
    /// Reading had reached `from`, and goes on at `to`.
    Destroyed {
        from: i64,
        to: i64,
    },
    Recreated,
    /// Retention had already removed records when runbound first read the partition.
    Truncated,
}

/// An ordered sequence of entries that may be written more than once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Source { topic_id: TopicId, partition: u32 },
    Shard(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub stream: Stream,
    pub offset: u64,
    /// One source record may hold several events.
    pub index: u32,
}

/// Kafka's own hash of a key, so that a shard's commands stay on one partition and batch well.
pub fn shard_of(key: &str, shards: u32) -> u32 {
    if shards == 1 { 0 } else { (murmur2::murmur2(key.as_bytes(), murmur2::KAFKA_SEED) & 0x7fff_ffff) % shards }
}

impl Entry {
    /// It stops no run and no family. Only a heartbeat that names an attempt can be the first news of one.
    fn can_wait(&self) -> bool {
        let Self::Event(event) = self else { return false };
        matches!(
            event.body,
            Body::RunHeartbeat(RunNotice { attempt: None, .. })
                | Body::GrantUsed(_)
                | Body::GrantRevoked(GrantRevoked { family: None, .. })
        )
    }

    /// The shards that must see it.
    pub fn shards(&self, shards: u32) -> std::ops::Range<u32> {
        let key = match self {
            Self::Event(event) => match event.body.subject() {
                Subject::Run(key) | Subject::Family(key) => key,
                Subject::Anyone => return 0..shards,
            },
            Self::Outcome(credential, _) => credential.holder.key(),
            Self::Abandoned { run_id, .. } => run_id,
            Self::Sweep(sweep) => match sweep.run_id() {
                Some(run_id) => run_id,
                None => return 0..1,
            },
            Self::Operation { action, .. } => match action.holder() {
                Some(holder) => holder,
                None => return 0..shards,
            },
            _ => return 0..shards,
        };
        let shard = shard_of(key, shards);
        shard..shard + 1
    }
}

/// A record with no entries, which changes nothing. Its timestamp shows the broker's clock.
pub const EMPTY_RECORD: [u8; HEADER_BYTES] = [JOURNAL_VERSION, 0, 0, 0, 0, 0, 0, 0, 0];

/// The journal record being filled for each shard.
#[derive(Debug)]
pub struct Batches(Vec<Batch>);

#[derive(Clone, Debug, Default)]
struct Batch {
    record: Vec<u8>,
    is_pressing: bool,
}

impl Batches {
    pub fn new(shards: u32) -> Self {
        Self(vec![Batch::default(); shards as usize])
    }

    /// Adds the entry for every shard that must see it. Returns whether a record is now full and must be flushed.
    pub fn push(&mut self, origin: Option<Origin>, entry: &Entry) -> bool {
        entry.shards(self.0.len() as u32).fold(false, |full, shard| self.push_to(shard, origin, entry) | full)
    }

    pub fn push_to(&mut self, shard: u32, origin: Option<Origin>, entry: &Entry) -> bool {
        let Batch { record, is_pressing } = &mut self.0[shard as usize];
        *is_pressing |= !entry.can_wait();
        if record.is_empty() {
            record.extend_from_slice(&EMPTY_RECORD);
        }
        encode(&(origin, entry), record);
        record.len() >= FULL_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|batch| batch.record.is_empty())
    }

    pub fn is_pressing(&self) -> bool {
        self.0.iter().any(|batch| batch.is_pressing)
    }

    /// Stamps each record that has entries, and hands it over with its shard.
    pub fn flush(&mut self, arrival: Time, send: impl FnMut(u32, &[u8])) {
        self.flush_where(|batch| !batch.record.is_empty(), arrival, send);
    }

    pub fn flush_full(&mut self, arrival: Time, send: impl FnMut(u32, &[u8])) {
        self.flush_where(|batch| batch.record.len() >= FULL_BYTES, arrival, send);
    }

    /// Leaves the records whose entries can all wait.
    pub fn flush_pressing(&mut self, arrival: Time, send: impl FnMut(u32, &[u8])) {
        self.flush_where(|batch| batch.is_pressing, arrival, send);
    }

    fn flush_where(&mut self, is_due: impl Fn(&Batch) -> bool, arrival: Time, mut send: impl FnMut(u32, &[u8])) {
        for (shard, Batch { record, is_pressing }) in (0..).zip(&mut self.0).filter(|(_, batch)| is_due(batch)) {
            record[1..HEADER_BYTES].copy_from_slice(&arrival.micros().to_le_bytes());
            send(shard, record);
            record.clear();
            *is_pressing = false;
        }
    }
}

/// Appends a value in the encoding of the journal and checkpoints.
pub fn encode(value: &impl Serialize, to: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, to).expect("a Vec takes every write, and every sequence has a length");
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnreadableRecord {
    #[error("the journal record has format version {0}, and this build reads version {JOURNAL_VERSION}")]
    Version(u8),
    #[error("the journal record is damaged, or holds an entry from a later release")]
    Entry,
    #[error("the journal goes on with version {0} of the engine, which is later than this build's")]
    Engine(u32),
}

/// The entries of one journal record.
pub struct Record<'a> {
    pub arrival: Time,
    rest: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, UnreadableRecord> {
        match bytes.split_first() {
            Some((&JOURNAL_VERSION, body)) => {
                let (arrival, rest) = body.split_first_chunk().ok_or(UnreadableRecord::Entry)?;
                Ok(Self { arrival: Time::from_micros(i64::from_le_bytes(*arrival)), rest })
            }
            Some((&version, _)) => Err(UnreadableRecord::Version(version)),
            None => Err(UnreadableRecord::Entry),
        }
    }

    pub fn is_read(&self) -> bool {
        self.rest.is_empty()
    }
}

impl Iterator for Record<'_> {
    type Item = Result<(Option<Origin>, Entry), UnreadableRecord>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_read() {
            return None;
        }
        let Ok((pair, rest)) = postcard::take_from_bytes(std::mem::take(&mut self.rest)) else {
            return Some(Err(UnreadableRecord::Entry));
        };
        self.rest = rest;
        Some(Ok(pair))
    }
}
