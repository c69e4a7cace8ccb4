//! Reads the partitions that it is told to, from the offsets that it is told to.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::connection::{CONSUMER_GUARANTEES, Connection, Logger};
use super::group::{Commit, commit, committed};
use super::native::{Polled, PolledConsumer, Received};

const PATIENCE: Duration = Duration::from_secs(15);
const METADATA_PATIENCE: Duration = Duration::from_millis(500);
pub const GATHERING_TIME: Duration = Duration::from_millis(2);
/// A broker answers a gathering fetch at once if it has this much.
const GATHERING_BYTES: usize = 64 * 1024;

pub struct Reader(PolledConsumer);

impl Reader {
    /// For one stretch after another. It never joins `group`, which only holds its commits.
    pub fn new(connection: &Connection, group: &str) -> Result<Self> {
        Self::waiting(Duration::from_millis(20), 1, connection, group)
    }

    /// For partitions that seldom change, where most fetches of a quiet day come back empty.
    pub fn following(connection: &Connection, group: &str) -> Result<Self> {
        Self::waiting(Duration::from_millis(100), 1, connection, group)
    }

    /// For partitions where records come one by one, and so often that a fetch for each would tax the brokers.
    pub fn gathering(connection: &Connection, group: &str) -> Result<Self> {
        Self::waiting(GATHERING_TIME, GATHERING_BYTES, connection, group)
    }

    fn waiting(longest: Duration, for_bytes: usize, connection: &Connection, group: &str) -> Result<Self> {
        let (millis, bytes) = (longest.as_millis().to_string(), for_bytes.to_string());
        let tuning = [
            // A real broker answers as soon as it has enough, but a partition that is added waits out the fetch in
            // flight. The embedded one always waits.
            ("fetch.wait.max.ms", if connection.embedded { "5" } else { &millis }),
            ("fetch.min.bytes", &bytes),
            // A small prefetch queue, refilled promptly. It also bounds a fetch, and so how far one partition gets ahead.
            ("queued.max.messages.kbytes", "2048"),
            ("fetch.queue.backoff.ms", "3"),
            ("fetch.error.backoff.ms", "50"),
            // A leader that is cut off from its cluster goes on answering, with no records and no error.
            ("topic.metadata.refresh.interval.ms", "10000"),
            ("metadata.max.age.ms", "900000"),
        ];
        let fixed = [CONSUMER_GUARANTEES, &[("group.id", group), ("isolation.level", "read_committed")]].concat();
        connection.client(&tuning, &fixed, Logger::default()).map(PolledConsumer::new).map(Self)
    }

    /// Succeeds once it has reached a broker and logged in.
    pub fn look_up(&self, topic: &str) -> Result<()> {
        Ok(self.0.client.fetch_metadata(Some(topic), METADATA_PATIENCE).map(drop)?)
    }

    pub fn add(&self, topic: &str, partition: u32, offset: u64) -> Result<()> {
        if self.0.client.assignment()?.elements_for_topic(topic).is_empty() {
            // Left alone, librdkafka looks for a new topic's leaders only once a second. It still does if this fails.
            let _ = self.look_up(topic);
        }
        let mut added = TopicPartitionList::new();
        added.add_partition_offset(topic, partition as i32, Offset::Offset(offset as i64))?;
        self.0.client.incremental_assign(&added).with_context(|| format!("cannot read {topic} partition {partition}"))
    }

    /// None of its records is returned after this, not even those already fetched.
    pub fn remove(&self, topic: &str, partition: u32) -> Result<()> {
        let mut removed = TopicPartitionList::new();
        removed.add_partition(topic, partition as i32);
        self.0
            .client
            .incremental_unassign(&removed)
            .with_context(|| format!("cannot stop reading {topic} partition {partition}"))
    }

    pub fn poll(&self, timeout: Duration) -> Polled<'_> {
        self.0.poll(timeout)
    }

    /// The next offset of each partition. Unlike the last record's, it moves past transaction markers and aborted records.
    /// A partition that was removed and added again may show its old position for a moment.
    pub fn positions(&self) -> Vec<(String, u32, u64)> {
        let Ok(positions) = self.0.client.position() else { return Vec::new() };
        let known = positions.elements().into_iter().filter_map(|each| match each.offset() {
            Offset::Offset(offset) => Some((each.topic().to_owned(), each.partition() as u32, offset as u64)),
            _ => None,
        });
        known.collect()
    }

    /// Visits the values in a range of a partition, while nothing else is being read.
    pub fn scan(
        &self,
        topic: &str,
        partition: u32,
        offsets: Range<u64>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.visit(topic, partition, offsets, |record| {
            visit(record.offset(), record.value()).map(ControlFlow::Continue)
        })
    }

    /// The same for whole records, until the visitor has had enough.
    pub fn visit(
        &self,
        topic: &str,
        partition: u32,
        offsets: Range<u64>,
        mut visit: impl FnMut(&Received<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        self.add(topic, partition, offsets.start)?;
        let position = || self.positions().first().map(|(.., position)| *position);
        let mut read = || {
            let (mut last_progress, mut left_over) = (Instant::now(), position());
            loop {
                match self.poll(Duration::from_millis(100)) {
                    Polled::Record(record) => {
                        if record.offset() >= offsets.end
                            || visit(&record)?.is_break()
                            || record.offset() + 1 == offsets.end
                        {
                            return Ok(());
                        }
                        (last_progress, left_over) = (Instant::now(), None);
                    }
                    Polled::Broken(error) => bail!("cannot read {topic} partition {partition}: {error}"),
                    // The range may end with a transaction's marker, or with aborted records.
                    Polled::Nothing
                        if position().is_some_and(|next| Some(next) != left_over && next >= offsets.end) =>
                    {
                        return Ok(());
                    }
                    Polled::Nothing if last_progress.elapsed() > PATIENCE => {
                        bail!("{topic} partition {partition} does not answer")
                    }
                    Polled::Nothing => {}
                }
            }
        };
        read().and(self.remove(topic, partition))
    }

    /// Past the last record that no open transaction holds back.
    pub fn committed_end(&self, topic: &str, partition: u32) -> Result<u64> {
        let bounds = self.0.client.fetch_watermarks(topic, partition as i32, PATIENCE);
        Ok(bounds.with_context(|| format!("{topic} partition {partition} is not available"))?.1 as u64)
    }

    pub fn committed(&self, partitions: &[(&str, u32)]) -> Result<Vec<Option<Commit>>> {
        committed(&self.0.client, partitions)
    }

    /// While a commit is unanswered, librdkafka starts no partition that is added. So a reader that commits should not read.
    pub fn commit(&self, commits: &[(&str, u32, Commit)], wait: bool) -> Result<()> {
        // The answers to earlier commits queue up until it is polled.
        self.poll(Duration::ZERO);
        commit(&self.0.client, commits, if wait { CommitMode::Sync } else { CommitMode::Async })
    }
}
