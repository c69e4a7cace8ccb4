//! What librdkafka offers and rdkafka does not wrap: topic ids, headers of any bytes, and tuning of the mock cluster.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::types::{RDKafkaAdminOp, RDKafkaRespErr};
use rdkafka::{ClientConfig, ClientContext};
use smallvec::SmallVec;

use crate::model::TopicId;

const OK: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

#[derive(Clone, Debug, PartialEq)]
pub struct TopicInfo {
    pub id: TopicId,
    pub partitions: u32,
    /// The partitions that have a leader.
    pub available: Vec<u32>,
}

/// Some brokers give every topic the id 0. With the name mixed in, two topics' offsets are still not taken for repeats.
pub fn topic_id(name: &str, brokers_id: i64) -> TopicId {
    xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), brokers_id as u64)
}

/// Frees a librdkafka object.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: it is paired with its own destructor, and is not used again.
            unsafe { (self.1)(self.0) }
        }
    }
}

/// SAFETY: `text` must be a C string.
unsafe fn text(text: *const c_char) -> String {
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// SAFETY: `get` must return an array and write its length, and the array must outlive `'a`.
unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *mut *const T) -> &'a [*const T] {
    let mut length = 0;
    let first = get(&raw mut length);
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, length) } }
}

/// Asks the brokers afresh. Each topic has its description, or the brokers' reason for giving none.
pub fn describe_topics<X: ClientContext>(
    client: &Client<X>,
    topics: &[&str],
    timeout: Duration,
) -> Result<BTreeMap<String, Result<TopicInfo, String>>> {
    let names = topics.iter().map(|topic| CString::new(*topic)).collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let (kafka, millis) = (client.native_ptr(), timeout.as_millis() as i32);
    // SAFETY: `client` and `names` outlive the calls, and all that is read from the result belongs to `event`.
    unsafe {
        let asked = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let asked = Owned(asked, c::rd_kafka_TopicCollection_destroy);
        let options = c::rd_kafka_AdminOptions_new(kafka, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let options = Owned(options, c::rd_kafka_AdminOptions_destroy);
        let mut complaint = [0; 128];
        c::rd_kafka_AdminOptions_set_request_timeout(options.0, millis, complaint.as_mut_ptr(), complaint.len());
        let queue = Owned(c::rd_kafka_queue_new(kafka), c::rd_kafka_queue_destroy);
        c::rd_kafka_DescribeTopics(kafka, asked.0, options.0, queue.0);
        let event = Owned(c::rd_kafka_queue_poll(queue.0, millis * 2), c::rd_kafka_event_destroy);
        ensure!(!event.0.is_null(), "no answer in time");
        if c::rd_kafka_event_error(event.0) != OK {
            bail!("{}", text(c::rd_kafka_event_error_string(event.0)));
        }
        let result = c::rd_kafka_event_DescribeTopics_result(event.0);
        let descriptions = array(|length| c::rd_kafka_DescribeTopics_result_topics(result, length));
        let describe = |topic: &*const _| {
            let name = text(c::rd_kafka_TopicDescription_name(*topic));
            let info = topic_info(&name, *topic);
            (name, info)
        };
        Ok(descriptions.iter().map(describe).collect())
    }
}

/// SAFETY: `topic` must point to a live description.
unsafe fn topic_info(name: &str, topic: *const c::rd_kafka_TopicDescription_t) -> Result<TopicInfo, String> {
    unsafe {
        let error = c::rd_kafka_TopicDescription_error(topic);
        if !error.is_null() {
            return Err(text(c::rd_kafka_error_string(error)));
        }
        let partitions = array(|length| c::rd_kafka_TopicDescription_partitions(topic, length));
        let led = partitions.iter().filter(|partition| !c::rd_kafka_TopicPartitionInfo_leader(**partition).is_null());
        Ok(TopicInfo {
            id: topic_id(name, c::rd_kafka_Uuid_least_significant_bits(c::rd_kafka_TopicDescription_topic_id(topic))),
            partitions: partitions.len() as u32,
            available: led.map(|partition| c::rd_kafka_TopicPartitionInfo_partition(*partition) as u32).collect(),
        })
    }
}

/// The headers whose names are UTF-8. rdkafka panics on the others, and any producer can write one.
pub fn headers<'a>(record: &'a BorrowedMessage<'_>) -> SmallVec<[(&'a str, &'a [u8]); 8]> {
    let (mut found, mut list) = (SmallVec::new(), std::ptr::null_mut());
    // SAFETY: the list, its names and its values belong to the record, which outlives them.
    unsafe {
        if c::rd_kafka_message_headers(record.ptr(), &raw mut list) != OK {
            return found;
        }
        for number in 0..c::rd_kafka_header_cnt(list) {
            let (mut name, mut value, mut length) = (std::ptr::null(), std::ptr::null(), 0);
            if c::rd_kafka_header_get_all(list, number, &raw mut name, &raw mut value, &raw mut length) == OK
                && let Ok(name) = CStr::from_ptr(name).to_str()
            {
                found.push((
                    name,
                    if value.is_null() { &[][..] } else { std::slice::from_raw_parts(value.cast(), length) },
                ));
            }
        }
    }
    found
}

/// librdkafka's mock cluster, on a loopback port. It keeps the last 5 MiB of each partition, in memory.
pub struct EmbeddedBroker(BaseProducer);

impl EmbeddedBroker {
    pub fn start() -> Result<Self> {
        let host: BaseProducer = ClientConfig::new().set("test.mock.num.brokers", "1").create()?;
        // SAFETY: the option above gave the client a cluster, which lives as long as it does.
        unsafe {
            let cluster = c::rd_kafka_handle_mock_cluster(host.client().native_ptr());
            c::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
        }
        Ok(Self(host))
    }

    pub fn address(&self) -> String {
        self.0.client().mock_cluster().map(|cluster| cluster.bootstrap_servers()).unwrap_or_default()
    }

    /// It does not answer Kafka's own request to create one.
    pub fn create_topic(&self, name: &str, partitions: u32) -> Result<()> {
        let cluster = self.0.client().mock_cluster().context("the embedded broker is gone")?;
        cluster
            .create_topic(name, partitions as i32, 1)
            .with_context(|| format!("cannot create {name} on the embedded broker"))
    }
}

/// Ends the process without running C's exit handlers, which crash a librdkafka thread that is still at work. Waiting for
/// those threads is no alternative: while Kafka is away they do not finish.
pub fn exit_at_once(status: u8) -> ! {
    // SAFETY: it does not return, and has no preconditions.
    unsafe { libc::_exit(status.into()) }
}
