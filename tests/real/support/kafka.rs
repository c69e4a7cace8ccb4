//! The tests' own Kafka clients.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use super::eventually;

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Kafka {
    pub bootstrap: String,
    pub admin: AdminClient<DefaultClientContext>,
    pub producer: FutureProducer<DefaultClientContext, Tokio>,
}

/// rdkafka's own is behind a feature that the product does not need.
pub struct Tokio;

impl rdkafka::util::AsyncRuntime for Tokio {
    type Delay = tokio::time::Sleep;

    fn spawn<T: Future<Output = ()> + Send + 'static>(task: T) {
        tokio::spawn(task);
    }

    fn delay_for(duration: Duration) -> Self::Delay {
        tokio::time::sleep(duration)
    }
}

/// Also from within an async test.
pub fn wait<T: Send>(future: impl Future<Output = T> + Send) -> T {
    let run = || tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future);
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

impl Kafka {
    pub fn from_environment() -> Self {
        Self::at(&std::env::var("KAFKA_BOOTSTRAP").expect("KAFKA_BOOTSTRAP is not set; see ops/test-servers"))
    }

    pub fn at(bootstrap: &str) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", bootstrap).set("reconnect.backoff.max.ms", "1000");
        let admin = config.create().unwrap();
        config.set("enable.idempotence", "true").set("linger.ms", "1").set("sticky.partitioning.linger.ms", "0");
        Self { bootstrap: bootstrap.to_owned(), admin, producer: config.create().unwrap() }
    }

    pub fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.bootstrap).clone()
    }

    pub fn create(&self, topics: &[String], partitions: i32) {
        let replicas = self.admin.inner().fetch_metadata(None, TIMEOUT).unwrap().brokers().len().min(3) as i32;
        let new: Vec<_> =
            topics.iter().map(|name| NewTopic::new(name, partitions, TopicReplication::Fixed(replicas))).collect();
        for created in wait(self.admin.create_topics(&new, &AdminOptions::new())).unwrap() {
            created.unwrap();
        }
        for topic in topics {
            self.bounds(topic);
        }
    }

    pub fn send(&self, topic: &str, values: impl IntoIterator<Item = Vec<u8>>) {
        let send = |value: Vec<u8>| {
            self.producer.send_result(FutureRecord::<(), _>::to(topic).payload(&value)).map_err(|(error, _)| error)
        };
        let sent: Vec<_> = values.into_iter().map(|value| send(value).unwrap()).collect();
        wait(async {
            for delivery in sent {
                delivery.await.unwrap().unwrap();
            }
        });
    }

    /// Each partition's first and next offset, once the topic exists.
    pub fn bounds(&self, topic: &str) -> Vec<(i64, i64)> {
        let client = self.admin.inner();
        eventually(&format!("the topic {topic}"), || {
            let partitions =
                client.fetch_metadata(Some(topic), TIMEOUT).ok()?.topics().first()?.partitions().len() as i32;
            let bounds = (0..partitions).map(|partition| client.fetch_watermarks(topic, partition, TIMEOUT).ok());
            bounds.collect::<Option<Vec<_>>>().filter(|bounds| !bounds.is_empty())
        })
    }

    pub fn tail(&self, topic: &str) -> Tail {
        let mut config = self.config();
        config
            .set("group.id", "tests")
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "50")
            .set("fetch.queue.backoff.ms", "10");
        let (consumer, mut partitions): (BaseConsumer, _) = (config.create().unwrap(), TopicPartitionList::new());
        for partition in 0..self.bounds(topic).len() as i32 {
            partitions.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&partitions).unwrap();
        Tail { consumer, by_id: BTreeMap::new(), repeats: 0 }
    }

    /// Every record that a topic without transactions holds now.
    pub fn read_all(&self, topic: &str) -> Vec<Vec<u8>> {
        let (count, tail) =
            (self.bounds(topic).iter().map(|(first, next)| next - first).sum::<i64>(), self.tail(topic));
        (0..count).map(|_| eventually("a record", || tail.next_value())).collect()
    }
}

/// The CloudEvents of a topic. A repeat counts once, and must say the same as the first.
pub struct Tail {
    consumer: BaseConsumer,
    pub by_id: BTreeMap<String, Value>,
    pub repeats: usize,
}

impl Tail {
    fn next_value(&self) -> Option<Vec<u8>> {
        Some(self.consumer.poll(Duration::from_millis(20))?.ok()?.payload().unwrap_or_default().to_vec())
    }

    pub fn catch_up(&mut self) {
        while let Some(value) = self.next_value() {
            let record: Value = serde_json::from_slice(&value).unwrap();
            if let Some(first) = self.by_id.insert(record["id"].as_str().unwrap().to_owned(), record.clone()) {
                assert_eq!(first["data"], record["data"], "one id with two meanings");
                self.repeats += 1;
            }
        }
    }

    /// The `data` of those read so far whose `type`, or whose `finding`, is this.
    pub fn of(&self, kind: &str) -> Vec<Value> {
        let matching = self.by_id.values().filter(|record| record["type"] == kind || record["data"]["finding"] == kind);
        matching.map(|record| record["data"].clone()).collect()
    }

    /// Waits until there are at least `count` of a kind.
    pub fn await_of(&mut self, kind: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} of {kind}"), || {
            self.catch_up();
            Some(self.of(kind)).filter(|found| found.len() >= count)
        })
    }

    /// Waits for at least `count` revocations, and returns each one's reason by its reference.
    pub fn await_revocations(&mut self, count: usize) -> BTreeMap<String, String> {
        let revocations = self.await_of("credential.revoke", count);
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let reasons: BTreeMap<_, _> =
            revocations.iter().map(|data| (text(&data["credential_ref"]), text(&data["reason"]))).collect();
        assert_eq!(reasons.len(), revocations.len(), "a credential was revoked under two ids");
        reasons
    }
}
