//! Shards fed through real journal records, with messages between them delivered at once.

use std::collections::{BTreeSet, VecDeque};

use runbound::engine::{Driver, Effects, Engine, Snapshot};
use runbound::formats::Decoded;
use runbound::model::{
    Batches, Command, Entry, Finding, MAX_HOPS, Mark, MarkedSource, Message, Origin, Place, Rejection, Rules, Span,
    Time, encode, shard_of,
};
use serde_json::Value;

use crate::notation::{at, entries};

/// More messages than this from one entry are a loop.
const MAX_MESSAGES: usize = 1_000_000;

#[derive(Default)]
pub struct Outbox {
    /// Commands, findings and rejections, in order.
    pub published: Vec<Value>,
    pub mail: VecDeque<(u32, Time, Origin, Message)>,
}

impl Outbox {
    fn publish(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut json = Vec::new();
        write(&mut json);
        self.published.push(serde_json::from_slice(&json).unwrap());
    }
}

impl Effects for Outbox {
    fn command(&mut self, command: &Command<'_>) {
        self.publish(|json| command.write_json(json));
    }

    fn finding(&mut self, time: Time, finding: &Finding) {
        self.publish(|json| finding.write_json(time, json));
    }

    fn message(&mut self, shard: u32, time: Time, origin: Origin, message: Message) {
        self.mail.push_back((shard, time, origin, message));
    }
}

pub fn record(arrival: Time, origin: Option<Origin>, entry: &Entry) -> Vec<u8> {
    let (mut batch, mut bytes) = (Batches::new(1), Vec::new());
    batch.push(origin, entry);
    batch.flush(arrival, |_, record| bytes = record.to_vec());
    bytes
}

pub fn saved(driver: &Driver) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(&driver.snapshot(), &mut bytes);
    bytes
}

pub fn restored(bytes: &[u8]) -> Driver {
    postcard::from_bytes::<Snapshot>(bytes).unwrap().into()
}

pub fn revoked<'a>(published: impl IntoIterator<Item = &'a Value>) -> BTreeSet<String> {
    let revocations = published.into_iter().filter(|record| record["type"] == "credential.revoke");
    revocations.map(|command| command["data"]["credential_ref"].as_str().unwrap().to_owned()).collect()
}

pub struct Rig {
    pub shards: Vec<Driver>,
    pub out: Outbox,
    pub now: Time,
    /// Each shard's records.
    pub journal: Vec<Vec<Vec<u8>>>,
    /// A shard whose records pile up unread.
    behind: Option<u32>,
}

impl Rig {
    pub fn new(shards: u32) -> Self {
        Self {
            shards: (0..shards).map(|shard| Driver::new(shard, shards, Rules::default())).collect(),
            out: Outbox::default(),
            now: Time::MIN,
            journal: vec![Vec::new(); shards as usize],
            behind: None,
        }
    }

    pub fn engine_of(&self, key: &str) -> &Engine {
        self.shards[shard_of(key, self.shards.len() as u32) as usize].engine()
    }

    fn read(&mut self, shard: u32) {
        let driver = &mut self.shards[shard as usize];
        for record in &self.journal[shard as usize][driver.next_offset() as usize..] {
            driver.apply_record(driver.next_offset(), record, &mut self.out).unwrap();
        }
    }

    fn append(&mut self, shard: u32, record: Vec<u8>) {
        self.journal[shard as usize].push(record);
        if self.behind != Some(shard) {
            self.read(shard);
        }
    }

    /// Lets the shard that was behind catch up, and holds up another or none.
    pub fn hold_up(&mut self, shard: Option<u32>) {
        if let Some(freed) = std::mem::replace(&mut self.behind, shard) {
            self.read(freed);
            self.deliver_mail();
        }
    }

    pub fn apply(&mut self, entry: &Entry) {
        for shard in entry.shards(self.shards.len() as u32) {
            self.append(shard, record(self.now, None, entry));
        }
        self.deliver_mail();
    }

    fn deliver_mail(&mut self) {
        let mut delivered = 0;
        while let Some((shard, time, origin, message)) = self.out.mail.pop_front() {
            self.append(shard, record(time, Some(origin), &Entry::Message(message)));
            delivered += 1;
            assert!(delivered < MAX_MESSAGES, "the shards talk for ever");
        }
    }

    /// Applies a line of the notation. `time` is its `time` unless it gives another.
    pub fn say(&mut self, line: &str, time: Time) {
        for entry in entries(line, time) {
            match entry {
                Ok(entry) => self.apply(&entry),
                Err(Decoded::Finding(finding)) => self.out.finding(self.now, &finding),
                Err(Decoded::Rejected(cause)) => {
                    let place = Place::Kafka { topic: "test".into(), partition: 0, offset: 0 };
                    self.out.publish(|json| Rejection { place, cause }.write_json(self.now, json));
                }
                Err(_) => {}
            }
        }
    }

    /// Lets time pass to `second`, and then applies the line.
    pub fn say_at(&mut self, second: f64, line: &str) {
        self.advance(at(second));
        self.say(line, at(second));
    }

    pub fn advance(&mut self, time: Time) {
        if time > self.now {
            self.now = time;
            self.apply(&Entry::Advance(time));
        }
    }

    /// Unlike an advance, a mark that is long in coming leaves blind time.
    pub fn mark(&mut self) {
        let sources = vec![MarkedSource { topic_id: 1, partitions: 1, read: vec![0] }];
        self.apply(&Entry::Mark(Mark { time: self.now, sources, incomplete: false }));
    }

    /// Shards hear from each other once for each step of the watermark, so this takes a few tiny ones.
    pub fn let_shards_agree(&mut self) {
        if self.shards.len() > 1 {
            (0..=MAX_HOPS).for_each(|_| self.advance(self.now + Span::TICK));
            // As in service, what arrives next is later than any shard's watermark.
            self.now = self.now + Span::TICK;
        }
    }

    pub fn restore(&mut self) {
        self.shards.iter_mut().for_each(|driver| *driver = restored(&saved(driver)));
    }
}
