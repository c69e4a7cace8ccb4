//! All shards in one process, with no journal between them: for events from files, and for trying other rules.

use std::collections::VecDeque;

use super::context::{Effects, Notice};
use super::driver::Driver;
use crate::model::{Command, Entry, Finding, Message, Origin, Position, Rules, Time};

pub struct Cluster {
    shards: Vec<Driver>,
    events: u64,
    clock: Time,
    mail: VecDeque<(u32, Time, Message)>,
}

struct Router<'a> {
    effects: &'a mut dyn Effects,
    mail: &'a mut VecDeque<(u32, Time, Message)>,
}

impl Router<'_> {
    /// Each message comes once, so it needs no origin.
    fn deliver_mail(&mut self, shards: &mut [Driver]) {
        while let Some((shard, time, message)) = self.mail.pop_front() {
            shards[shard as usize].apply(time, None, Entry::Message(message), self);
        }
    }
}

impl Effects for Router<'_> {
    fn command(&mut self, command: &Command<'_>) {
        self.effects.command(command);
    }

    fn finding(&mut self, time: Time, finding: &Finding) {
        self.effects.finding(time, finding);
    }

    fn message(&mut self, shard: u32, time: Time, _: Origin, message: Message) {
        self.mail.push_back((shard, time, message));
    }

    fn notice(&mut self, notice: Notice<'_>) {
        self.effects.notice(notice);
    }
}

impl Cluster {
    pub fn new(shards: u32, rules: &Rules) -> Self {
        Self::resume((0..shards).map(|shard| Driver::new(shard, shards, rules.clone())).collect())
    }

    pub fn shards(&self) -> &[Driver] {
        &self.shards
    }

    /// Fires the timers up to `time`. The clock never goes back.
    pub fn advance(&mut self, time: Time, effects: &mut dyn Effects) {
        if time > self.clock {
            self.clock = time;
            self.deliver(Entry::Advance(time), effects);
        }
    }

    pub fn apply(&mut self, arrival: Time, entry: Entry, effects: &mut dyn Effects) {
        self.advance(arrival, effects);
        self.deliver(entry, effects);
        self.events += 1;
    }

    /// Applies each at its arrival. That is quicker than one at a time, for up to [`LOOKAHEAD`](super::LOOKAHEAD).
    pub fn apply_all(&mut self, entries: &mut Vec<(Time, Entry)>, effects: &mut dyn Effects) {
        self.shards.iter().for_each(|shard| shard.preload(entries.iter().map(|(_, entry)| entry)));
        entries.drain(..).for_each(|(arrival, entry)| self.apply(arrival, entry, effects));
    }

    fn deliver(&mut self, entry: Entry, effects: &mut dyn Effects) {
        let router = &mut Router { effects, mail: &mut self.mail };
        let mut shards = entry.shards(self.shards.len() as u32);
        let mut apply = |shard: u32, entry| {
            let driver = &mut self.shards[shard as usize];
            driver.begin(self.events);
            driver.apply(self.clock, None, entry, router);
        };
        // `repeat_n` would say this more briefly, but its copying shows in a replay's profile.
        let last = shards.next_back().expect("some shard sees every entry");
        shards.for_each(|shard| apply(shard, entry.clone()));
        apply(last, entry);
        router.deliver_mail(&mut self.shards);
    }

    /// Carries on from shards that a journal has been applied to.
    pub fn resume(shards: Vec<Driver>) -> Self {
        Self { shards, events: 0, clock: Time::MIN, mail: VecDeque::new() }
    }

    /// Applies entries as the journal record at `position`, and then the messages that they lead to.
    pub fn apply_at(
        &mut self,
        position: Position,
        arrival: Time,
        entries: impl IntoIterator<Item = (Option<Origin>, Entry)>,
        effects: &mut dyn Effects,
    ) {
        let (router, driver) =
            (&mut Router { effects, mail: &mut self.mail }, &mut self.shards[position.partition as usize]);
        driver.begin(position.offset);
        entries.into_iter().for_each(|(origin, entry)| driver.apply(arrival, origin, entry, router));
        router.deliver_mail(&mut self.shards);
    }
}
