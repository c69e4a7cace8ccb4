//! When each row wakes, in order of time and then of slot.

use std::collections::BTreeSet;

use crate::model::Time;

#[derive(Clone)]
pub struct Timers {
    armed: BTreeSet<(Time, u32)>,
    /// The first of them, which is asked for after every entry.
    next: Time,
}

impl FromIterator<(Time, u32)> for Timers {
    fn from_iter<I: IntoIterator<Item = (Time, u32)>>(armed: I) -> Self {
        let armed = BTreeSet::from_iter(armed);
        Self { next: first_time(&armed), armed }
    }
}

fn first_time(armed: &BTreeSet<(Time, u32)>) -> Time {
    armed.first().map_or(Time::NEVER, |(wake, _)| *wake)
}

impl Timers {
    pub fn next(&self) -> Time {
        self.next
    }

    pub fn first_slot(&self) -> Option<u32> {
        self.armed.first().map(|(_, slot)| *slot)
    }

    /// [`Time::NEVER`] stands for no timer.
    pub fn reset(&mut self, slot: u32, from: Time, to: Time) {
        if from != Time::NEVER {
            self.armed.remove(&(from, slot));
        }
        if to != Time::NEVER {
            self.armed.insert((to, slot));
        }
        self.next = if from == self.next { first_time(&self.armed) } else { self.next.min(to) };
    }
}
