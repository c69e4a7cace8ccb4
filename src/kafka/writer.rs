//! Sends records, and says when they are safe.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientContext, Message};
use tokio::sync::oneshot;

use super::connection::{Connection, Logger, PRODUCER_GUARANTEES};
use crate::model::Time;

/// Goes with any number of records. Once it is dropped and they are all acknowledged, its [`Pending`] resolves.
pub struct Receipt(Arc<Tally>);

/// Closes without a value if a record could not be written.
pub type Pending = oneshot::Receiver<Delivery>;

/// Of the first record to be acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub offset: u64,
    /// The broker's clock, on a topic with `LogAppendTime`.
    pub time: Time,
}

struct Tally {
    offset: AtomicI64,
    millis: AtomicI64,
    failed: AtomicBool,
    done: Option<oneshot::Sender<Delivery>>,
}

impl Receipt {
    pub fn new() -> (Self, Pending) {
        let (done, pending) = oneshot::channel();
        let tally = Tally {
            offset: AtomicI64::new(-1),
            millis: AtomicI64::new(0),
            failed: AtomicBool::new(false),
            done: Some(done),
        };
        (Self(Arc::new(tally)), pending)
    }

    /// Whether any of its records has yet to be acknowledged.
    pub fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        if let Some(done) = self.done.take().filter(|_| !*self.failed.get_mut()) {
            let delivery =
                Delivery { offset: *self.offset.get_mut() as u64, time: Time::from_millis(*self.millis.get_mut()) };
            // Nobody may be waiting any more.
            let _ = done.send(delivery);
        }
    }
}

struct Reports {
    logger: Logger,
    /// Once a record is lost, no later one may be written: its origin would pass the lost one off as a repeat.
    has_failed: AtomicBool,
    on_failure: Box<dyn Fn(anyhow::Error) + Send + Sync>,
}

impl Reports {
    fn fail(&self, tally: &Tally, topic: &str, error: &dyn Display) {
        self.has_failed.store(true, Relaxed);
        tally.failed.store(true, Relaxed);
        (self.on_failure)(anyhow!("cannot write to {topic}: {error}"));
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.logger.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Arc<Tally>;

    fn delivery(&self, result: &DeliveryResult<'_>, tally: Arc<Tally>) {
        match result {
            // No broker said so: librdkafka infers it from a later record, which can overtake on a change of leader.
            Ok(record) if record.offset() < 0 => self.fail(&tally, record.topic(), &"a record was not acknowledged"),
            Ok(record) if tally.offset.load(Relaxed) < 0 => {
                tally.offset.store(record.offset(), Relaxed);
                tally.millis.store(record.timestamp().to_millis().unwrap_or(0), Relaxed);
            }
            Ok(_) => {}
            Err((error, record)) => self.fail(&tally, record.topic(), error),
        }
    }
}

/// Retries for as long as it takes. A record that the brokers refuse outright is a failure of the whole instance.
#[derive(Clone)]
pub struct Writer(Arc<BaseProducer<Reports>>);

impl Writer {
    /// Sends each record at once.
    pub fn new(connection: &Connection, on_failure: impl Fn(anyhow::Error) + Send + Sync + 'static) -> Result<Self> {
        Self::with("0", PRODUCER_GUARANTEES, connection, on_failure)
    }

    /// Lets records gather, which for many small ones takes a fraction of the CPU, here and at the broker. A retry may
    /// write a record twice or after a later one, so it is not for the journal.
    pub fn bulk(connection: &Connection, on_failure: impl Fn(anyhow::Error) + Send + Sync + 'static) -> Result<Self> {
        // While a batch is due and the last is unacknowledged, librdkafka's idempotent producer spins.
        let plain = [("enable.idempotence", "false"), ("enable.gapless.guarantee", "false")];
        Self::with("20", &[PRODUCER_GUARANTEES, &plain].concat(), connection, on_failure)
    }

    fn with(
        linger_millis: &str,
        guarantees: &[(&str, &str)],
        connection: &Connection,
        on_failure: impl Fn(anyhow::Error) + Send + Sync + 'static,
    ) -> Result<Self> {
        let tuning = [
            ("linger.ms", linger_millis),
            ("queue.buffering.max.kbytes", "8192"),
            ("queue.buffering.max.messages", "20000"),
        ];
        let reports =
            Reports { logger: Logger::default(), has_failed: AtomicBool::new(false), on_failure: Box::new(on_failure) };
        let producer: Arc<BaseProducer<Reports>> = Arc::new(connection.client(&tuning, guarantees, reports)?);
        let polled = Arc::downgrade(&producer);
        thread::Builder::new().name("acks".into()).spawn(move || {
            while let Some(producer) = polled.upgrade() {
                // Reports are served as they come. A poll spins through its last millisecond, so it is a long one.
                producer.poll(Duration::from_secs(5));
            }
        })?;
        Ok(Self(producer))
    }

    /// Waits while the queue is full.
    pub fn send(&self, topic: &str, partition: Option<u32>, key: Option<&str>, value: &[u8], receipt: &Receipt) {
        while !self.try_send(topic, partition, key, value, receipt) {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Waits while the queue is full.
    pub fn send_with_header(&self, topic: &str, key: &str, header: (&str, &[u8]), value: &[u8], receipt: &Receipt) {
        let record = || {
            let headers = OwnedHeaders::new().insert(Header { key: header.0, value: Some(header.1) });
            BaseRecord::with_opaque_to(topic, receipt.0.clone()).key(key).headers(headers).payload(value)
        };
        while !self.enqueue(record(), receipt) {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Returns false, having sent nothing, if the queue is full.
    pub fn try_send(
        &self,
        topic: &str,
        partition: Option<u32>,
        key: Option<&str>,
        value: &[u8],
        receipt: &Receipt,
    ) -> bool {
        let mut record = BaseRecord::<str, _, _>::with_opaque_to(topic, receipt.0.clone()).payload(value);
        (record.partition, record.key) = (partition.map(|partition| partition as i32), key);
        self.enqueue(record, receipt)
    }

    fn enqueue(&self, record: BaseRecord<'_, str, [u8], Arc<Tally>>, receipt: &Receipt) -> bool {
        if self.0.context().has_failed.load(Relaxed) {
            receipt.0.failed.store(true, Relaxed);
            return true;
        }
        let topic = record.topic;
        match self.0.send(record) {
            Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => return false,
            Err((error, _)) => self.0.context().fail(&receipt.0, topic, &error),
            Ok(()) => {}
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

    use super::*;
    use crate::config::KafkaSettings;
    use crate::kafka::{Admin, EmbeddedBroker, Reader};

    /// Writes two records, of which the broker refuses the first attempt at the first. Returns whether both were
    /// reported as written, and what the partition then holds.
    fn write_as_a_leader_comes(guarantees: &[(&str, &str)]) -> (bool, Vec<String>) {
        let broker = MockCluster::new(1).unwrap();
        broker.create_topic("journal", 2, 1).unwrap();
        let settings = KafkaSettings { brokers: broker.bootstrap_servers(), ..Default::default() };
        let connection = Connection::new(&settings).unwrap();
        let writer = Writer::with("0", guarantees, &connection, drop).unwrap();
        let write = |partition, value: &str| {
            let (receipt, pending) = Receipt::new();
            writer.send("journal", Some(partition), None, value.as_bytes(), &receipt);
            pending
        };
        write(1, "makes the connection").blocking_recv().unwrap();

        broker.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION]);
        broker.broker_round_trip_time(1, Duration::from_millis(500)).unwrap();
        let first = write(0, "first");
        thread::sleep(Duration::from_millis(100));
        let reports = [first, write(0, "second")].map(|pending| pending.blocking_recv().is_ok());
        broker.broker_round_trip_time(1, Duration::ZERO).unwrap();

        let (end, mut written) = (Admin::new(&connection).unwrap().end_of("journal", 0).unwrap(), Vec::new());
        let keep = |_, value: &[u8]| {
            written.push(String::from_utf8(value.to_vec())?);
            Ok(())
        };
        Reader::new(&connection, "tests").unwrap().scan("journal", 0, 0..end, keep).unwrap();
        (reports == [true; 2], written)
    }

    #[test]
    fn a_first_record_is_not_lost_when_its_partition_gets_a_leader_just_before_the_second() {
        assert_eq!(write_as_a_leader_comes(PRODUCER_GUARANTEES), (true, vec!["first".into(), "second".into()]));
    }

    #[test]
    fn a_record_that_is_overtaken_all_the_same_is_not_reported_as_written() {
        let overtaking = [PRODUCER_GUARANTEES, &[("max.in.flight.requests.per.connection", "5")]].concat();
        let (is_reported, written) = write_as_a_leader_comes(&overtaking);
        assert_eq!(is_reported, written.len() == 2, "{written:?}");
    }

    #[test]
    fn nothing_is_written_after_a_record_that_was_refused() {
        let broker = EmbeddedBroker::start().unwrap();
        broker.create_topic("journal", 1).unwrap();
        let connection = Connection::new(&KafkaSettings { brokers: broker.address(), ..Default::default() }).unwrap();
        let writer = Writer::new(&connection, drop).unwrap();
        let written = [1, 2_000_000, 1].map(|bytes| {
            let (receipt, pending) = Receipt::new();
            writer.send("journal", Some(0), None, &vec![0; bytes], &receipt);
            drop(receipt);
            pending.blocking_recv().is_ok()
        });
        assert_eq!(written, [true, false, false]);
    }
}
