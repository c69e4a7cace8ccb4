//! Questions about topics, and the few changes that runbound makes to its own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::connection::{Connection, Logger};
use super::native::{Polled, PolledConsumer, TopicInfo, describe_topics, topic_id};
use crate::model::Time;

const TIMEOUT: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Admin {
    connection: Connection,
    consumer: PolledConsumer,
    /// How long an answer is awaited.
    patience: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub earliest: u64,
    /// Past the last record, even if that is in an open transaction.
    pub end: u64,
}

pub struct TopicSpec {
    pub name: String,
    pub partitions: u32,
    pub config: Vec<(&'static str, String)>,
}

impl Admin {
    /// For a command, which fails if it gets no answer, and so waits out a broker's pause.
    pub fn new(connection: &Connection) -> Result<Self> {
        Self::with_patience(connection, PATIENCE)
    }

    /// For a caller that asks again by itself, and must not be held up by one dead broker.
    pub fn impatient(connection: &Connection) -> Result<Self> {
        Self::with_patience(connection, TIMEOUT)
    }

    fn with_patience(connection: &Connection, patience: Duration) -> Result<Self> {
        // A committed reader's end is the start of the oldest open transaction, and would hide all that is behind it.
        let fixed = [("isolation.level", "read_uncommitted"), ("allow.auto.create.topics", "false")];
        let consumer = PolledConsumer::new(connection.client(&[], &fixed, Logger::default())?);
        Ok(Self { connection: connection.clone(), consumer, patience })
    }

    /// Each topic's description, or the brokers' reason for giving none.
    pub fn describe(&self, topics: &[&str]) -> Result<BTreeMap<String, Result<TopicInfo, String>>> {
        let began = Instant::now();
        loop {
            let described = if self.connection.embedded {
                self.describe_embedded()
            } else {
                describe_topics(self.consumer.client.client(), topics, TIMEOUT)
            };
            // Its errors and log lines queue up until it is polled.
            while !matches!(self.consumer.poll(Duration::ZERO), Polled::Nothing) {}
            let Err(error) = described else { return described };
            let cause = std::mem::take(&mut *self.consumer.client.context().last_error.lock());
            // Only silence is waited out. A wrong address or password is told at once.
            if !cause.is_empty() || !(TIMEOUT..self.patience).contains(&began.elapsed()) {
                let cause = if cause.is_empty() { error.to_string() } else { cause };
                bail!("cannot reach Kafka at {}: {cause}", self.connection.brokers);
            }
        }
    }

    /// The embedded broker has no controller to describe topics, and never re-creates one.
    fn describe_embedded(&self) -> Result<BTreeMap<String, Result<TopicInfo, String>>> {
        let info = |name, partitions| {
            Ok(TopicInfo { id: topic_id(name, 0), partitions, available: (0..partitions).collect() })
        };
        let metadata = self.consumer.client.fetch_metadata(None, TIMEOUT)?;
        let topics = metadata.topics().iter().map(|topic| (topic.name(), topic.partitions().len() as u32));
        Ok(topics.map(|(name, partitions)| (name.to_owned(), info(name, partitions))).collect())
    }

    /// `None` for a partition that gave an error.
    fn offsets(&self, partitions: &[(&str, u32)], which: Offset) -> Result<Vec<Option<Offset>>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let list = || -> Result<Vec<_>> {
            let mut asked = TopicPartitionList::new();
            for (topic, partition) in partitions {
                asked.add_partition_offset(topic, *partition as i32, which)?;
            }
            let answered =
                self.consumer.client.offsets_for_times(asked, self.patience).context("cannot list offsets")?;
            Ok(answered.elements().iter().map(|each| each.error().ok().map(|()| each.offset())).collect())
        };
        let first = list();
        if first.as_ref().is_ok_and(|offsets| !offsets.contains(&None)) {
            return first;
        }
        // librdkafka would go on asking the leaders that it has cached, dead or not, for up to 15 minutes.
        let topics: BTreeSet<_> = partitions.iter().map(|(topic, _)| *topic).collect();
        let is_refreshed =
            topics.into_iter().all(|topic| self.consumer.client.fetch_metadata(Some(topic), self.patience).is_ok());
        if is_refreshed { list() } else { first }
    }

    pub fn bounds(&self, partitions: &[(&str, u32)]) -> Result<Vec<Option<Bounds>>> {
        let (earliest, ends) = (self.offsets(partitions, Offset::Beginning)?, self.offsets(partitions, Offset::End)?);
        let bounds =
            |(earliest, end): (Option<_>, Option<_>)| Some(Bounds { earliest: found(earliest?)?, end: found(end?)? });
        Ok(earliest.into_iter().zip(ends).map(bounds).collect())
    }

    pub fn bounds_of(&self, topic: &str, partition: u32) -> Result<Bounds> {
        self.bounds(&[(topic, partition)])?[0].with_context(|| unavailable(topic, partition))
    }

    pub fn end_of(&self, topic: &str, partition: u32) -> Result<u64> {
        self.offsets(&[(topic, partition)], Offset::End)?[0]
            .and_then(found)
            .with_context(|| unavailable(topic, partition))
    }

    /// The first record at or after `time`, if there is one.
    pub fn offset_at(&self, topic: &str, partition: u32, time: Time) -> Result<Option<u64>> {
        let answer = self.offsets(&[(topic, partition)], Offset::Offset(time.micros().max(0) / 1000))?[0];
        answer.map(found).with_context(|| unavailable(topic, partition))
    }

    /// How many there are. The question must name a topic, which need not exist.
    pub fn brokers(&self, topic: &str) -> Result<usize> {
        Ok(self.consumer.client.fetch_metadata(Some(topic), TIMEOUT)?.brokers().len().max(1))
    }

    /// Replicates each three times where the cluster allows. One that already exists is left as it is.
    pub fn create(&self, topics: &[TopicSpec]) -> Result<()> {
        let Some(first) = topics.first() else { return Ok(()) };
        let replicas = self.brokers(&first.name)?.min(3);
        if replicas == 2 {
            tracing::warn!("only two brokers answer, so runbound's topics get two replicas and can lose records");
        }
        let in_sync = if replicas == 3 { "2" } else { "1" };
        let topics: Vec<_> = topics
            .iter()
            .map(|spec| {
                let topic = NewTopic::new(&spec.name, spec.partitions as i32, TopicReplication::Fixed(replicas as i32));
                spec.config
                    .iter()
                    .fold(topic.set("min.insync.replicas", in_sync), |topic, (key, value)| topic.set(key, value))
            })
            .collect();
        let (client, options) = self.changer()?;
        for created in block_on(client.create_topics(&topics, &options))?? {
            match created {
                Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
                Err((topic, error)) => bail!("cannot create the topic {topic}: {error}"),
            }
        }
        Ok(())
    }

    /// Empty for a topic whose settings the brokers will not show.
    pub fn settings_of(&self, topics: &[&str]) -> Result<Vec<BTreeMap<String, String>>> {
        let asked: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let (client, options) = self.changer()?;
        let described = block_on(client.describe_configs(&asked, &options))?.context("cannot read topic settings")?;
        let entries = described.into_iter().map(|topic| topic.map(|topic| topic.entries).unwrap_or_default());
        Ok(entries.map(|all| all.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect()).collect())
    }

    pub fn delete_before(&self, topic: &str, partition: u32, offset: u64) -> Result<()> {
        let mut before = TopicPartitionList::new();
        before.add_partition_offset(topic, partition as i32, Offset::Offset(offset as i64))?;
        let (client, options) = self.changer()?;
        let trimmed = block_on(client.delete_records(&before, &options))?;
        trimmed
            .and_then(|list| list.elements().iter().try_for_each(|each| each.error()))
            .with_context(|| format!("cannot trim {topic}"))
    }

    /// Made for each change, since it keeps a thread polling.
    fn changer(&self) -> Result<(AdminClient<Logger>, AdminOptions)> {
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT * 10)).operation_timeout(Some(TIMEOUT * 5));
        Ok((self.connection.client(&[], &[], Logger::default())?, options))
    }
}

fn found(offset: Offset) -> Option<u64> {
    if let Offset::Offset(offset) = offset { Some(offset as u64) } else { None }
}

fn unavailable(topic: &str, partition: u32) -> String {
    format!("{topic} partition {partition} is not available")
}

fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().build()?.block_on(future))
}
