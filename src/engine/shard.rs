//! One shard's state, and the way from an entry to the rows that it concerns.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::changes::{Change, Changes, What};
use super::clock::Clock;
use super::context::{Context, Desk, Effects, World};
use super::controls::Controls;
use super::families::Family;
use super::grants::Death;
use super::judge::Scope;
use super::revocations::Tracked;
use super::run::Run;
use super::run_events::Envelope;
use super::table::{Rest, Rows, Table};
use crate::model::{
    Body, Credential, Entry, Event, FamilyNews, Finding, FindingKind, Gap, GapKind, Holder, Message, Outcome,
    RequestKey, Return, Rules, Span, Subject, SweepNews, Text, Time,
};

/// A clone shares its rows with the original until either changes them.
#[derive(Clone)]
pub struct Engine {
    pub(super) world: World,
    pub(super) desk: Desk,
    pub(super) runs: Table<Run>,
    pub(super) families: Table<Family>,
}

/// An engine without what can be derived from its rows.
#[derive(Serialize, Deserialize)]
pub struct EngineState {
    world: World,
    desk: Desk,
    pub(super) runs: Rows<Run>,
    families: Rows<Family>,
    /// The earliest checkpoints end before this.
    controls: Option<Controls>,
}

impl From<EngineState> for Engine {
    fn from(state: EngineState) -> Self {
        let mut desk = state.desk;
        desk.controls = state.controls.unwrap_or_default();
        Self { world: state.world, desk, runs: state.runs.into(), families: state.families.into() }
    }
}

impl Engine {
    pub(super) fn new(shard: u32, shards: u32, rules: Rules) -> Self {
        let world = World { rules, clock: Clock::new(shard, shards), changes: Changes::default() };
        let (desk, runs, families) = (Desk::new(shard, shards), Rows::default(), Rows::default());
        EngineState { world, desk, runs, families, controls: None }.into()
    }

    pub(super) fn snapshot(&self) -> EngineState {
        let (runs, families) = (self.runs.snapshot(), self.families.snapshot());
        let mut desk = self.desk.clone();
        let controls = Some(std::mem::take(&mut desk.controls));
        EngineState { world: self.world.clone(), desk, runs, families, controls }
    }

    /// Applies one entry, and then the messages and timers that it makes due.
    pub(super) fn apply(&mut self, arrival: Time, entry: Entry, effects: &mut dyn Effects) {
        let World { rules, clock, .. } = &mut self.world;
        let watermark = clock.watermark;
        // Timers before an advance act at their own times, as they would have with the sources in sight.
        if !matches!(entry, Entry::Advance(_)) {
            clock.now = clock.now.max(arrival);
        }
        match entry {
            Entry::Event(event) => self.take_event(*event, effects),
            Entry::Mark(mark) => clock.mark(&mark, rules),
            Entry::Advance(time) => clock.watermark = watermark.max(time),
            Entry::Rules(rules) => self.change_rules(*rules, effects),
            Entry::Message(message) => self.desk.inbox.push_back(message),
            Entry::Outcome(credential, outcome) => self.take_outcome(&credential, &outcome, effects),
            Entry::Gap(gap) => self.take_gap(gap, effects),
            Entry::Operation { by, why, action } => self.operate((by, why), &action, arrival, effects),
            Entry::Abandoned { run_id, request_id, family, ticket } => self.on_run(run_id, effects, |_, cx| {
                let by = Return::Undelivered(RequestKey::Ticket(ticket));
                cx.tell_family(&family, FamilyNews::PermitReturned { request_id, by });
                Scope::Nothing
            }),
            Entry::EngineVersion(version) => self.upgrade(version, effects),
            Entry::Sweep(sweep) => match &sweep.news {
                SweepNews::Run { run_id, .. } => {
                    self.on_run(run_id.clone(), effects, |run, cx| run.take_sweep(&sweep, cx))
                }
                SweepNews::Stopped { why } => {
                    self.announce(FindingKind::SweepStopped, format!("{}: {}", sweep.id, why.0), effects);
                }
            },
        }
        self.catch_up(effects);
        if self.world.clock.watermark > watermark {
            self.tidy(effects);
        }
    }

    fn catch_up(&mut self, effects: &mut dyn Effects) {
        loop {
            while let Some(message) = self.desk.inbox.pop_front() {
                self.take_message(message, effects);
            }
            let (run_due, family_due) = (self.runs.next_timer(), self.families.next_timer());
            let (clock, due) = (&mut self.world.clock, run_due.min(family_due));
            clock.reached = clock.reached.max(due.min(clock.watermark));
            clock.now = clock.now.max(clock.reached);
            if due > clock.watermark || due == Time::NEVER {
                return;
            }
            if run_due <= family_due {
                let slot = self.runs.pop_timer().expect("one is due");
                self.at_run(slot, true, effects, |_, _| Scope::Nothing);
            } else {
                let slot = self.families.pop_timer().expect("one is due");
                self.at_family(slot, true, effects, |_, _| ());
            }
        }
    }

    fn tidy(&mut self, effects: &mut dyn Effects) {
        let World { rules, clock, changes } = &mut self.world;
        // A run that a discard brings back must still meet the changes that it missed.
        if !self.desk.controls.has_pause() {
            changes.forget(clock, rules);
        }
        let expired = |packed| clock.is_due(clock.after(packed, rules.ended_retention));
        self.runs.forget(clock.now, expired);
        self.families.forget(clock.now, expired);
        if self.desk.tied_children > 0 {
            self.desk.ping(clock, effects);
        }
    }

    pub(super) fn on_run(
        &mut self,
        id: Text,
        effects: &mut dyn Effects,
        act: impl FnOnce(&mut Run, &mut Context) -> Scope,
    ) {
        let slot = self.runs.find(&id).unwrap_or_else(|| self.runs.insert(Run::new(id, self.world.clock.now)));
        self.at_run(slot, false, effects, act);
    }

    pub(super) fn at_run(
        &mut self,
        slot: u32,
        woken: bool,
        effects: &mut dyn Effects,
        act: impl FnOnce(&mut Run, &mut Context) -> Scope,
    ) {
        let (world, now) = (&self.world, self.world.clock.now);
        let (run, filed, index) = self.runs.open(slot);
        if filed == Rest::Done && run.is_forgotten(world) {
            *run = Run::new(std::mem::take(&mut run.id), now);
        }
        if !woken && run.attempts.is_empty() && run.endings.is_empty() {
            run.idle_since = now;
        }
        let cx = &mut Context { world, desk: &mut self.desk, index, effects, slot, woken };
        let had_ended = run.end().is_some();
        let scope = act(run, cx);
        run.judge(scope, cx);
        if !had_ended && run.end().is_some() {
            run.measure_end(cx);
        }
        let (rest, wake) = (run.rest(), next_wake(run.wake(), woken, &world.clock));
        self.runs.file(slot, rest, wake, now, woken);
    }

    fn on_family(&mut self, name: Text, effects: &mut dyn Effects, act: impl FnOnce(&mut Family, &mut Context)) {
        let now = self.world.clock.now;
        let slot = self.families.find(&name).unwrap_or_else(|| self.families.insert(Family::new(name.clone(), now)));
        self.at_family(slot, false, effects, |family, cx| {
            if family.is_forgotten(cx.world) {
                *family = Family::new(name, now);
            }
            act(family, cx);
        });
    }

    pub(super) fn at_family(
        &mut self,
        slot: u32,
        woken: bool,
        effects: &mut dyn Effects,
        act: impl FnOnce(&mut Family, &mut Context),
    ) {
        let (family, _, index) = self.families.open(slot);
        let cx = &mut Context { world: &self.world, desk: &mut self.desk, index, effects, slot, woken };
        act(family, cx);
        family.judge(cx);
        let (rest, wake) = (family.rest(), next_wake(family.due, woken, &self.world.clock));
        self.families.file(slot, rest, wake, self.world.clock.now, woken);
    }

    #[inline(always)]
    fn take_event(&mut self, event: Event, effects: &mut dyn Effects) {
        let (envelope, body) = Envelope::open(event, &self.world);
        match body.subject() {
            Subject::Run(run_id) => {
                let slot = self.runs.find(run_id);
                let slot = slot.unwrap_or_else(|| self.runs.insert(Run::new(run_id.clone(), self.world.clock.now)));
                self.at_run(slot, false, effects, |run, cx| run.take_event(envelope, body, cx));
            }
            Subject::Family(name) => self.on_family(name.clone(), effects, |family, cx| match body {
                Body::FamilyRegistered(event) => family.register(*event, envelope.time, cx),
                Body::FamilyRotated(event) => family.rotate(event, envelope.time, cx),
                Body::GrantRevoked(event) => {
                    family.confirm(&Death { credential_ref: event.credential_ref, time: envelope.time }, cx);
                }
                Body::RevocationFailed(event) => {
                    family.take_outcome(|tracked| event.means(tracked), &event.outcome(), cx);
                }
                _ => {}
            }),
            Subject::Anyone => {
                if let Some(what) = What::of(body) {
                    self.take_change(Change::new(what, envelope.into_cause(&self.world)), effects);
                }
            }
        }
    }

    pub(super) fn take_change(&mut self, change: Arc<Change>, effects: &mut dyn Effects) {
        if self.desk.controls.is_discarded(change.digest) {
            return;
        }
        for hit in self.world.changes.insert(change) {
            let Some(key) = hit.change.what.key() else { continue };
            for slot in self.runs.index().slots(key) {
                self.at_run(slot, false, effects, |run, cx| {
                    if run.meet(hit.clone(), &cx.world.rules) { Scope::Run } else { Scope::Nothing }
                });
            }
            for slot in self.families.index().slots(key) {
                self.at_family(slot, false, effects, |family, cx| family.meet(hit.clone(), &cx.world.rules));
            }
        }
    }

    fn take_message(&mut self, message: Message, effects: &mut dyn Effects) {
        match message {
            Message::Ping { from } if from >= self.desk.shards => {}
            Message::Ping { from } => {
                let reach = self.world.clock.reach(self.desk.tied_children > 0);
                let pong = Message::Pong { from: self.desk.shard, reach };
                self.desk.send(from, pong, &self.world.clock, effects);
            }
            Message::Pong { from, reach } => self.world.clock.hear(from, reach),
            Message::Run { run_id, news } => self.on_run(run_id, effects, |run, cx| run.take_news(news, cx)),
            Message::Family { family, news } => self.on_family(family, effects, |family, cx| family.hear(news, cx)),
            Message::Discarded(cause) => self.follow_discard(&cause, effects),
        }
    }

    fn take_outcome(&mut self, credential: &Credential, outcome: &Outcome, effects: &mut dyn Effects) {
        let is_meant = |tracked: Tracked| {
            tracked.provider == credential.provider && tracked.credential_ref == credential.credential_ref
        };
        match &credential.holder {
            Holder::Grant { run_id, grant_id } => self.on_run(run_id.clone(), effects, |run, cx| {
                run.take_outcome(grant_id, is_meant, outcome, cx);
                Scope::Nothing
            }),
            Holder::Family { family } => {
                self.on_family(family.clone(), effects, |family, cx| family.take_outcome(is_meant, outcome, cx));
            }
        }
    }

    fn take_gap(&mut self, Gap { topic, partition, kind }: Gap, effects: &mut dyn Effects) {
        let clock = &mut self.world.clock;
        let lost = match kind {
            GapKind::Truncated => {
                clock.history_from = clock.history_from.max(clock.now);
                let detail =
                    format!("{topic} no longer has its first records, so grants from before now are never orphaned");
                return self.announce(FindingKind::HistoryTruncated, detail, effects);
            }
            GapKind::Destroyed { from, to } => format!("reading had reached offset {from}, and goes on at {to}"),
            GapKind::Recreated => format!("the topic was re-created before {}", clock.now),
        };
        clock.gap_open = true;
        let detail = format!("records of {topic} partition {partition} may have been destroyed unread: {lost}");
        self.announce(FindingKind::SourceGap, detail, effects);
    }

    fn change_rules(&mut self, rules: Rules, effects: &mut dyn Effects) {
        if self.world.rules != rules {
            let detail = format!("from {}: {}", self.world.clock.now, serde_json::json!(rules));
            self.world.rules = rules;
            self.announce(FindingKind::RulesChanged, detail, effects);
            self.judge_everything(effects);
        }
    }

    fn upgrade(&mut self, version: u32, effects: &mut dyn Effects) {
        if version > self.desk.engine_version {
            self.desk.engine_version = version;
            self.repeat_commands(effects);
        }
    }

    /// Every shard gets the entry, and one finding is enough.
    pub(super) fn announce(&self, kind: FindingKind, detail: String, effects: &mut dyn Effects) {
        if self.desk.shard == 0 {
            effects.finding(self.world.clock.now, &Finding::new(kind, detail));
        }
    }

    pub(super) fn judge_everything(&mut self, effects: &mut dyn Effects) {
        let unfinished = |(slot, rest)| (rest != Rest::Done).then_some(slot);
        for slot in self.runs.slots(0).filter_map(unfinished).collect::<Vec<_>>() {
            self.at_run(slot, false, effects, |_, _| Scope::Run);
        }
        for slot in self.families.slots(0).filter_map(unfinished).collect::<Vec<_>>() {
            self.at_family(slot, false, effects, |_, _| ());
        }
    }
}

/// A row that has just been woken cannot be due again at once: a replay would loop on it for ever.
fn next_wake(wanted: Time, woken: bool, clock: &Clock) -> Time {
    if woken && clock.is_due(wanted) { clock.watermark + Span::TICK } else { wanted }
}
