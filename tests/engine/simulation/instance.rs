//! One process: the real intake, drivers and checkpoints, joined as the service's threads join them.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use runbound::config::AvroSettings;
use runbound::engine::{Driver, ENGINE_VERSION, Effects};
use runbound::formats::Input;
use runbound::model::{Command, Entry, Finding, Message, Origin, Rejection, Rules, Time};
use runbound::service::intake::{Cursor, Intake, Outlet};
use runbound::store::Checkpoint;

use super::broker::{Broker, SOURCE_PARTITIONS, source_settings};
use crate::rig::record;
use crate::story;

/// Records that are sent and not yet acknowledged. Each partition keeps its order; nothing orders two of them.
struct Producer {
    now: Time,
    sent: u64,
    /// A lane for each journal partition, and the last for commands.
    lanes: Vec<VecDeque<(u64, Vec<u8>)>>,
}

impl Producer {
    fn send(&mut self, lane: usize, bytes: Vec<u8>) {
        self.lanes[lane].push_back((self.sent, bytes));
        self.sent += 1;
    }

    fn has_delivered(&self, count: u64) -> bool {
        self.lanes.iter().filter_map(VecDeque::front).all(|(number, _)| *number >= count)
    }
}

impl Outlet for Producer {
    fn now(&mut self) -> Time {
        self.now
    }

    fn journal(&mut self, shard: u32, record: &[u8]) {
        self.send(shard as usize, record.to_vec());
    }

    fn rejection(&mut self, rejection: &Rejection) {
        panic!("a story has no bad event: {rejection:?}");
    }

    fn finding(&mut self, _: &Finding) {}
}

impl Effects for Producer {
    fn command(&mut self, command: &Command<'_>) {
        Transcript::write(command, |json| self.send(self.lanes.len() - 1, json));
    }

    fn finding(&mut self, _: Time, _: &Finding) {}

    fn message(&mut self, shard: u32, time: Time, origin: Origin, message: Message) {
        self.send(shard as usize, record(time, Some(origin), &Entry::Message(message)));
    }
}

/// The commands of a fold that sends nothing.
#[derive(Default)]
pub struct Transcript(pub Vec<Vec<u8>>);

impl Transcript {
    fn write(command: &Command<'_>, keep: impl FnOnce(Vec<u8>)) {
        let mut json = Vec::new();
        command.write_json(&mut json);
        keep(json);
    }

    pub fn fold(&mut self, driver: &mut Driver, journal: &[Vec<u8>]) {
        for record in journal.iter().skip(driver.next_offset() as usize) {
            driver.apply_record(driver.next_offset(), record, self).unwrap();
        }
    }
}

impl Effects for Transcript {
    fn command(&mut self, command: &Command<'_>) {
        Self::write(command, |json| self.0.push(json));
    }

    fn finding(&mut self, _: Time, _: &Finding) {}
}

/// What may be committed once the records sent before it are acknowledged.
enum Progress {
    Offsets { cursors: Vec<(usize, u32, Cursor)>, spoken: Vec<(usize, u64)> },
    Checkpoint(Checkpoint),
}

/// Manifests and pages as they were stored, or damaged.
pub type Disk = BTreeMap<usize, Checkpoint>;

/// Something that an instance does again and again, and that can stall by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Survey,
    Read { source: usize, partition: usize },
    Flush,
    Apply { shard: usize },
    Deliver { lane: usize },
    Seal,
    Commit,
    Checkpoint { shard: usize },
}

pub struct Instance {
    intake: Intake,
    pub drivers: BTreeMap<usize, Driver>,
    producer: Producer,
    sealed: VecDeque<(u64, Progress)>,
}

impl Instance {
    pub fn start(shards: usize) -> Self {
        let mut intake = Intake::new(&source_settings(), &AvroSettings::default(), shards as u32).unwrap();
        intake.push(&Entry::Rules(story::rules().into()));
        intake.push(&Entry::EngineVersion(ENGINE_VERSION));
        let producer = Producer { now: Time::MIN, sent: 0, lanes: vec![VecDeque::new(); shards + 1] };
        Self { intake, drivers: BTreeMap::new(), producer, sealed: VecDeque::new() }
    }

    fn partitions_of(shard: usize, broker: &Broker) -> impl Iterator<Item = (usize, usize)> + use<> {
        let partitions = (shard..SOURCE_PARTITIONS).step_by(broker.journal.len());
        partitions.flat_map(|partition| (0..3).map(move |source| (source, partition)))
    }

    /// Loads a checkpoint, folds in silence to where the last owner spoke, and reads on from the committed cursors.
    pub fn gain(&mut self, shard: usize, now: Time, disk: &Disk, broker: &Broker) {
        let open = |stored: &Checkpoint| {
            Checkpoint::verified(stored.manifest.clone(), stored.bytes.clone()).and_then(Checkpoint::open).ok()
        };
        let snapshot =
            disk.get(&shard).and_then(open).or_else(|| Some(open(broker.checkpoints[shard].as_ref()?).unwrap()));
        let fresh = || Driver::new(shard as u32, broker.journal.len() as u32, Rules::default());
        let mut driver = snapshot.map_or_else(fresh, Driver::from);
        Transcript::default().fold(&mut driver, &broker.journal[shard][..broker.spoken[shard] as usize]);
        self.drivers.insert(shard, driver);
        for (source, partition) in Self::partitions_of(shard, broker) {
            let resume = broker.cursors.get(&(source, partition as u32)).copied();
            self.intake.open(source, partition as u32, (source as u64, broker.bounds(source, partition)), resume, now);
        }
    }

    pub fn lose(&mut self, shard: usize, broker: &Broker) {
        self.drivers.remove(&shard);
        for (source, partition) in Self::partitions_of(shard, broker) {
            self.intake.close(source, partition as u32);
        }
    }

    pub fn take(&mut self, step: Step, now: Time, disk: &mut Disk, broker: &mut Broker, rng: &mut Rng) {
        self.producer.now = now;
        match step {
            Step::Survey => self.intake.note(broker.survey(now)),
            Step::Read { source, partition } => self.read(source, partition, broker, rng),
            Step::Flush => self.intake.flush(&mut self.producer),
            Step::Apply { shard } => {
                let Some(driver) = self.drivers.get_mut(&shard) else { return };
                for record in broker.journal[shard].iter().skip(driver.next_offset() as usize).take(rng.usize(1..60)) {
                    driver.apply_record(driver.next_offset(), record, &mut self.producer).unwrap();
                }
            }
            Step::Deliver { lane } => {
                let waiting = &mut self.producer.lanes[lane];
                let records = waiting.drain(..rng.usize(1..60).min(waiting.len())).map(|(_, bytes)| bytes);
                broker.journal.get_mut(lane).unwrap_or(&mut broker.commands).extend(records);
            }
            Step::Seal => {
                self.intake.flush(&mut self.producer);
                let spoken = self.drivers.iter().map(|(shard, driver)| (*shard, driver.next_offset())).collect();
                let offsets = Progress::Offsets { cursors: self.intake.cursors().collect(), spoken };
                self.sealed.push_back((self.producer.sent, offsets));
            }
            Step::Checkpoint { shard } => {
                let Some(driver) = self.drivers.get(&shard) else { return };
                let checkpoint = Checkpoint::of(&driver.snapshot(), 1, shard as u32).unwrap();
                self.sealed.push_back((self.producer.sent, Progress::Checkpoint(checkpoint)));
            }
            Step::Commit => self.commit(disk, broker),
        }
    }

    fn read(&mut self, source: usize, partition: usize, broker: &Broker, rng: &mut Rng) {
        let own = self.intake.cursors().find(|(s, p, _)| (*s, *p as usize) == (source, partition));
        let Some((_, number, cursor)) = own else { return };
        let unread = (0..).zip(&broker.sources[source][partition]).skip(cursor.next as usize);
        for (offset, record) in unread.take(rng.usize(1..8)) {
            let Some(json) = record else {
                self.intake.skip_to(source, number, offset + 1);
                continue;
            };
            let input = Input { value: json.as_bytes(), ..Input::default() };
            self.intake.take(source, number, offset, input, &mut self.producer).unwrap();
        }
    }

    /// Nothing fences a deposed owner here, so it may set its successor's offsets and checkpoint back.
    fn commit(&mut self, disk: &mut Disk, broker: &mut Broker) {
        while let Some((_, progress)) = self.sealed.pop_front_if(|(sent, _)| self.producer.has_delivered(*sent)) {
            match progress {
                Progress::Offsets { cursors, spoken } => {
                    broker
                        .cursors
                        .extend(cursors.into_iter().map(|(source, number, cursor)| ((source, number), cursor)));
                    spoken.into_iter().for_each(|(shard, offset)| broker.spoken[shard] = offset);
                }
                Progress::Checkpoint(checkpoint) => {
                    let shard = checkpoint.manifest.shard as usize;
                    disk.insert(shard, checkpoint.clone());
                    broker.checkpoints[shard] = Some(checkpoint);
                }
            }
        }
    }
}
