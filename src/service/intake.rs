//! Source records to journal records, with marks and gaps. It knows no Kafka client: `sources` drives it.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::config::{AvroSettings, SourceSettings};
use crate::formats::{Decoded, Decoder, Input, Unavailable};
use crate::kafka::Bounds;
use crate::model::{
    Batches, Entry, Finding, Gap, GapKind, Mark, MarkedSource, Origin, Place, Rejection, Rules, Stream, Text, Time,
    TopicId,
};

/// An hour of them. After a longer stall, the rest of it counts as blind time.
const MAX_WAITING_SURVEYS: usize = 3600;

/// Orders the changes of rules. No topic's id hashes to it.
const RULES_STREAM: Stream = Stream::Source { topic_id: 0, partition: u32::MAX };

pub trait Outlet {
    /// The time to stamp on journal records.
    fn now(&mut self) -> Time;
    fn journal(&mut self, shard: u32, record: &[u8]);
    fn rejection(&mut self, rejection: &Rejection);
    fn finding(&mut self, finding: &Finding);
}

/// What the sources held, asked of the brokers after `time` was noted.
#[derive(Clone, Debug)]
pub struct Survey {
    pub time: Time,
    /// By source. `None` if the topic is missing.
    pub topics: Vec<Option<TopicSurvey>>,
}

#[derive(Clone, Debug)]
pub struct TopicSurvey {
    pub id: TopicId,
    /// By partition. `None` if it did not answer.
    pub partitions: Vec<Option<Bounds>>,
}

/// Where reading goes on. It is committed once the journal has acknowledged everything before it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub topic_id: TopicId,
    /// Stands for the topic in origins. It changes if the log is cut back, since offsets are then used again.
    pub stream_id: TopicId,
    pub next: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub accepted: u64,
    pub ignored: u64,
    pub rejected: u64,
}

struct Source {
    topic: Text,
    decoder: Decoder,
    is_orchestrator: bool,
    cursors: BTreeMap<u32, Cursor>,
    /// By partition. Its cursor stays at the record, which holds back marks and commits.
    held: BTreeMap<u32, HeldRecord>,
    counts: Counts,
}

/// A record that waits for its schema or key.
struct HeldRecord {
    offset: u64,
    value: Vec<u8>,
    headers: Vec<(String, Vec<u8>)>,
    timestamp: Option<Time>,
}

pub struct Intake {
    sources: Vec<Source>,
    batches: Batches,
    surveys: VecDeque<Survey>,
}

impl Intake {
    pub fn new(sources: &[SourceSettings], avro: &AvroSettings, shards: u32) -> Result<Self> {
        let source = |settings: &SourceSettings| {
            Ok(Source {
                topic: settings.topic.clone(),
                decoder: Decoder::new(settings.clone(), avro)?,
                is_orchestrator: settings.roles().contains(&crate::model::Role::Orchestrator),
                cursors: BTreeMap::new(),
                held: BTreeMap::new(),
                counts: Counts::default(),
            })
        };
        let sources = sources.iter().map(source).collect::<Result<_>>()?;
        Ok(Self { sources, batches: Batches::new(shards), surveys: VecDeque::new() })
    }

    /// Starts on a partition, and returns the offset to read from. `bounds` must be newer than `resume`.
    pub fn open(
        &mut self,
        source: usize,
        partition: u32,
        topic: (TopicId, Bounds),
        resume: Option<Cursor>,
        now: Time,
    ) -> u64 {
        let (topic_id, Bounds { earliest, end }) = topic;
        let fresh = Cursor { topic_id, stream_id: topic_id, next: earliest };
        let destroyed = |from: u64| Some(GapKind::Destroyed { from: from as i64, to: earliest as i64 });
        let (cursor, gap) = match resume {
            None => (fresh, (earliest > 0).then_some(GapKind::Truncated)),
            Some(known) if known.topic_id != topic_id => (fresh, Some(GapKind::Recreated)),
            Some(known) if known.next < earliest => (Cursor { next: earliest, ..known }, destroyed(known.next)),
            Some(known) if known.next > end => {
                let stream_id = xxh3_64_with_seed(&now.micros().to_le_bytes(), known.stream_id);
                (Cursor { stream_id, ..fresh }, destroyed(known.next))
            }
            Some(known) => (known, None),
        };
        let source = &mut self.sources[source];
        if let Some(kind) = gap {
            tracing::warn!(topic = %source.topic, partition, ?kind, "the source lacks records that runbound has not read");
            self.batches
                .push(None, &Entry::Gap(Gap { topic: source.topic.clone(), partition: partition as i32, kind }));
        }
        source.cursors.insert(partition, cursor);
        cursor.next
    }

    pub fn close(&mut self, source: usize, partition: u32) -> Option<Cursor> {
        self.sources[source].held.remove(&partition);
        self.sources[source].cursors.remove(&partition)
    }

    /// The source, partition and offset of each record that is held.
    pub fn held(&self) -> impl Iterator<Item = (usize, u32, u64)> {
        let by_source = self.sources.iter().enumerate();
        by_source
            .flat_map(|(number, source)| source.held.iter().map(move |(partition, it)| (number, *partition, it.offset)))
    }

    pub fn is_held(&self, source: usize, partition: u32) -> bool {
        self.sources[source].held.contains_key(&partition)
    }

    /// Once it succeeds, reading goes on after the held record.
    pub fn retry(&mut self, source: usize, partition: u32, outlet: &mut impl Outlet) -> Result<(), Unavailable> {
        let Some(held) = self.sources[source].held.remove(&partition) else { return Ok(()) };
        let headers: Vec<_> = held.headers.iter().map(|(name, value)| (name.as_str(), value.as_slice())).collect();
        let input = Input { value: &held.value, headers: &headers, timestamp: held.timestamp };
        self.take(source, partition, held.offset, input, outlet)
    }

    pub fn cursors(&self) -> impl Iterator<Item = (usize, u32, Cursor)> {
        let by_source = self.sources.iter().enumerate();
        by_source.flat_map(|(number, source)| {
            source.cursors.iter().map(move |(partition, cursor)| (number, *partition, *cursor))
        })
    }

    pub fn take_counts(&mut self, source: usize) -> Counts {
        std::mem::take(&mut self.sources[source].counts)
    }

    /// After an error the record is held, and no later one of its partition may be taken until [`Self::retry`] succeeds.
    pub fn take(
        &mut self,
        source: usize,
        partition: u32,
        offset: u64,
        input: Input<'_>,
        outlet: &mut impl Outlet,
    ) -> Result<(), Unavailable> {
        let Source { topic, decoder, cursors, held, counts, .. } = &mut self.sources[source];
        let Some(cursor) = cursors.get_mut(&partition) else { return Ok(()) };
        let mut origin = Origin { stream: Stream::Source { topic_id: cursor.stream_id, partition }, offset, index: 0 };
        let place = || Place::Kafka { topic: topic.clone(), partition: partition as i32, offset: offset as i64 };
        let decoded = decoder.decode(input, &mut |decoded| match decoded {
            Decoded::Event { event, .. } => {
                counts.accepted += 1;
                if self.batches.push(Some(origin), &Entry::Event(event)) {
                    self.batches.flush_full(outlet.now(), |shard, record| outlet.journal(shard, record));
                }
                origin.index += 1;
            }
            Decoded::Rejected(cause) => {
                counts.rejected += 1;
                outlet.rejection(&Rejection { place: place(), cause });
            }
            Decoded::Ignored(_) => counts.ignored += 1,
            Decoded::Finding(finding) => outlet.finding(&Finding { place: Some(place()), ..*finding }),
        });
        cursor.next = offset + u64::from(decoded.is_ok());
        decoded.inspect_err(|_| {
            let headers = input.headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
            held.insert(
                partition,
                HeldRecord { offset, value: input.value.into(), headers, timestamp: input.timestamp },
            );
        })
    }

    /// Moves past offsets that hold no record for us: transaction markers, and aborted records.
    pub fn skip_to(&mut self, source: usize, partition: u32, offset: u64) {
        let Source { cursors, held, .. } = &mut self.sources[source];
        if let Some(cursor) = cursors.get_mut(&partition).filter(|_| !held.contains_key(&partition)) {
            cursor.next = cursor.next.max(offset);
        }
    }

    /// Queues the survey's time as a mark, to be journalled once everything that it saw has been.
    pub fn note(&mut self, survey: Survey) {
        // With a run's signs of life out of sight, timers would take live runs for silent and their grants for orphans.
        let mut sources = self.sources.iter().zip(&survey.topics);
        if self.surveys.len() < MAX_WAITING_SURVEYS
            && !sources.any(|(source, topic)| source.is_orchestrator && topic.is_none())
        {
            self.surveys.push_back(survey);
        }
    }

    pub fn awaits_records(&self) -> bool {
        !self.surveys.is_empty()
    }

    /// `None` while a partition that is being read has yet to reach the end that the survey saw.
    fn mark(&self, survey: &Survey) -> Option<Mark> {
        let mut marked = Vec::new();
        for (source, topic) in self.sources.iter().zip(&survey.topics) {
            let Some(topic) = topic else { continue };
            let mut read = Vec::new();
            for (partition, cursor) in source.cursors.iter().filter(|(_, cursor)| cursor.topic_id == topic.id) {
                match topic.partitions.get(*partition as usize) {
                    Some(Some(bounds)) if cursor.next < bounds.end => return None,
                    Some(Some(_)) => read.push(*partition),
                    _ => {}
                }
            }
            marked.push(MarkedSource { topic_id: topic.id, partitions: topic.partitions.len() as u32, read });
        }
        Some(Mark { time: survey.time, incomplete: marked.len() < self.sources.len(), sources: marked })
    }

    /// Journals the marks that have been reached, and all that is waiting.
    pub fn flush(&mut self, outlet: &mut impl Outlet) {
        while let Some(mark) = self.surveys.front().and_then(|survey| self.mark(survey)) {
            self.surveys.pop_front();
            if mark.sources.iter().any(|source| !source.read.is_empty()) && self.batches.push(None, &Entry::Mark(mark))
            {
                self.batches.flush_full(outlet.now(), |shard, record| outlet.journal(shard, record));
            }
        }
        if !self.batches.is_empty() {
            self.batches.flush(outlet.now(), |shard, record| outlet.journal(shard, record));
        }
    }

    pub fn is_pressing(&self) -> bool {
        self.batches.is_pressing()
    }

    /// Journals what may lead to a command. Heartbeats and the like go along, and else wait for [`Self::flush`].
    pub fn flush_pressing(&mut self, outlet: &mut impl Outlet) {
        if self.is_pressing() {
            self.batches.flush_pressing(outlet.now(), |shard, record| outlet.journal(shard, record));
        }
    }

    /// If two instances start together, each shard may hear them in another order. The later `now` wins on all.
    pub fn push_rules(&mut self, rules: &Rules, now: Time) {
        let origin = Origin { stream: RULES_STREAM, offset: now.micros() as u64, index: 0 };
        self.batches.push(Some(origin), &Entry::Rules(Box::new(rules.clone())));
    }

    pub fn push(&mut self, entry: &Entry) {
        self.batches.push(None, entry);
    }
}
