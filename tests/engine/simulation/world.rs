//! Machines, the group that gives them shards, and everything that goes wrong with them.

use std::ops::Range;

use fastrand::Rng;
use runbound::store::Checkpoint;

use super::broker::{Broker, SOURCE_PARTITIONS};
use super::instance::{Disk, Instance, Step};
use crate::notation::at;

pub const TICK: f64 = 0.25;
/// How far a machine's clock may be from the truth. Two of them differ by less than half of `settle`.
pub const MAX_CLOCK_ERROR: f64 = 0.4;
pub const MAX_SEND_STALL: f64 = 8.0;
const MAX_FAULT: f64 = 50.0;

#[derive(Debug, Default)]
pub struct Faults {
    pub crashes: u64,
    pub pauses: u64,
    pub stalls: u64,
    pub lost_disks: u64,
    pub handovers: u64,
    /// Ticks in which a deposed owner went on working a shard.
    pub deposed_ticks: u64,
}

struct Machine {
    instance: Option<Instance>,
    disk: Disk,
    clock_error: f64,
    /// It does nothing until then: it is down, or paused.
    idle_until: f64,
    /// It goes on with the shards that it had until then, whatever the group has decided.
    deaf_until: f64,
    stalled: Vec<(Step, f64)>,
}

pub struct World {
    pub broker: Broker,
    machines: Vec<Machine>,
    owners: Vec<usize>,
    steps: Vec<Step>,
    /// Faults begin and end within this time.
    troubled: Range<f64>,
    /// The chance of a fault at each step.
    fragility: f64,
}

impl World {
    pub fn new(rng: &mut Rng, troubled: Range<f64>) -> Self {
        let (shards, machines) = (rng.usize(1..=4), rng.usize(1..=3));
        let mut steps = vec![Step::Survey, Step::Flush, Step::Seal, Step::Commit, Step::Deliver { lane: shards }];
        for shard in 0..shards {
            steps.extend([Step::Apply { shard }, Step::Deliver { lane: shard }, Step::Checkpoint { shard }]);
        }
        for source in 0..3 {
            steps.extend((0..SOURCE_PARTITIONS).map(|partition| Step::Read { source, partition }));
        }
        let owners = (0..shards).map(|_| rng.usize(..machines)).collect();
        let machine = |_| Machine {
            instance: None,
            disk: Disk::new(),
            clock_error: (rng.f64() * 2.0 - 1.0) * MAX_CLOCK_ERROR,
            idle_until: 0.0,
            deaf_until: 0.0,
            stalled: Vec::new(),
        };
        let machines = (0..machines).map(machine).collect();
        let fragility = rng.choice([0.0001, 0.0003, 0.001]).unwrap();
        Self { broker: Broker::new(shards), machines, owners, steps, troubled, fragility }
    }

    pub fn owner_of(&self, shard: usize) -> &Instance {
        self.machines[self.owners[shard]].instance.as_ref().unwrap()
    }

    pub fn tick(&mut self, now: f64, rng: &mut Rng, faults: &mut Faults) {
        for owner in &mut self.owners {
            let (is_away, heir) = (self.machines[*owner].idle_until > now, rng.usize(..self.machines.len()));
            let chance = if is_away { 0.05 } else { 0.002 };
            if self.troubled.contains(&now) && rng.f64() < chance && self.machines[heir].idle_until <= now {
                faults.handovers += u64::from(heir != *owner);
                *owner = heir;
            }
        }
        for number in 0..self.machines.len() {
            if self.machines[number].idle_until <= now {
                self.follow_group(number, now, faults);
                self.work(number, now, rng, faults);
            }
        }
    }

    fn follow_group(&mut self, number: usize, now: f64, faults: &mut Faults) {
        let machine = &mut self.machines[number];
        let instance = machine.instance.get_or_insert_with(|| Instance::start(self.owners.len()));
        for (shard, owner) in self.owners.iter().enumerate() {
            match (*owner == number, instance.drivers.contains_key(&shard)) {
                (true, false) => instance.gain(shard, at(now + machine.clock_error), &machine.disk, &self.broker),
                (false, true) if now < machine.deaf_until => faults.deposed_ticks += 1,
                (false, true) => instance.lose(shard, &self.broker),
                _ => {}
            }
        }
    }

    fn work(&mut self, number: usize, now: f64, rng: &mut Rng, faults: &mut Faults) {
        let machine = &mut self.machines[number];
        machine.stalled.retain(|(_, until)| *until > now);
        rng.shuffle(&mut self.steps);
        for &step in &self.steps {
            if self.troubled.contains(&now) && rng.f64() < self.fragility {
                let until = (now + MAX_FAULT * rng.f64().powi(2)).min(self.troubled.end);
                return machine.suffer(step, now..until, rng, faults);
            }
            let is_due = match step {
                Step::Survey => (now / TICK) as usize % 4 == number,
                Step::Seal => rng.u8(..6) == 0,
                Step::Checkpoint { .. } => rng.u8(..200) == 0,
                _ => rng.u8(..8) > 0,
            };
            if is_due && machine.stalled.iter().all(|(stalled, _)| *stalled != step) {
                let instance = machine.instance.as_mut().unwrap();
                instance.take(step, at(now + machine.clock_error), &mut machine.disk, &mut self.broker, rng);
            }
        }
    }
}

impl Machine {
    fn suffer(&mut self, step: Step, during: Range<f64>, rng: &mut Rng, faults: &mut Faults) {
        match rng.u8(..6) {
            0 => {
                faults.crashes += 1;
                (self.instance, self.idle_until) = (None, during.end);
                if rng.bool() {
                    faults.lost_disks += 1;
                    self.disk.retain(|_, _| rng.bool());
                    for Checkpoint { bytes, .. } in self.disk.values_mut() {
                        let place = rng.usize(..bytes.len());
                        bytes[place] ^= 1 << rng.u8(..8);
                    }
                }
            }
            1 => {
                faults.pauses += 1;
                (self.idle_until, self.deaf_until) = (during.end, during.end + 4.0 * rng.f64());
            }
            _ => {
                faults.stalls += 1;
                let longest = if matches!(step, Step::Deliver { .. }) { MAX_SEND_STALL } else { MAX_FAULT };
                self.stalled.push((step, during.end.min(during.start + longest)));
            }
        }
    }
}
