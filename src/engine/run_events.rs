//! Hands each event and message about a run to the rule that it concerns.

use std::sync::Arc;

use super::attempts::{EVERY_ATTEMPT, Step};
use super::changes::{Change, Hit, What};
use super::context::{Context, World};
use super::grants::Death;
use super::judge::Scope;
use super::revocations::Tracked;
use super::run::Run;
use super::terms::Amendment;
use crate::model::{
    Answer, Body, Cause, Event, EventType, Grounds, Outcome, Reason, Request, RequestKey, Return, RevocationFailed,
    RunNews, RunNotice, Text, Time, Trigger,
};

/// An event's attributes, with its `time` settled.
pub struct Envelope {
    pub time: Time,
    id: Option<Text>,
    source: Option<Text>,
    event_type: EventType,
    from_orchestrator: bool,
    ticket: Option<u64>,
}

impl Envelope {
    #[inline(always)]
    pub fn open(event: Event, world: &World) -> (Self, Body) {
        let Event { id, source, time, from_orchestrator, caller, body } = event;
        let now = world.clock.now;
        let time = time.filter(|time| *time <= now + world.rules.clock_skew).unwrap_or(now);
        let ticket = caller.and_then(|caller| caller.ticket);
        (Self { time, id, source, event_type: body.event_type(), from_orchestrator, ticket }, body)
    }

    pub fn into_cause(self, world: &World) -> Arc<Cause> {
        let trigger = Trigger::Event { id: self.id, source: self.source, event_type: self.event_type };
        Arc::new(Cause { trigger, time: self.time, arrival: world.clock.now, position: world.clock.position })
    }
}

impl RevocationFailed {
    pub(super) fn means(&self, tracked: Tracked) -> bool {
        self.credential_ref.as_ref().is_none_or(|named| named == tracked.credential_ref)
    }

    pub(super) fn outcome(&self) -> Outcome {
        let error = self.error.as_ref().map_or("no error was given".into(), |error| error.0.clone());
        Outcome::Failing { error, permanent: self.permanent == Some(true) }
    }
}

impl Run {
    pub fn take_event(&mut self, envelope: Envelope, body: Body, cx: &mut Context) -> Scope {
        let (world, time, now) = (cx.world, envelope.time, cx.now());
        match body {
            Body::RunStarted(event) => {
                return if self.start(*event, time, || envelope.into_cause(world), cx) {
                    Scope::Watch
                } else {
                    Scope::Nothing
                };
            }
            Body::RunHeartbeat(event) => {
                return if self.show_life(event.attempt, time, cx) { Scope::Run } else { Scope::Nothing };
            }
            Body::RunWaiting(event) => {
                let step = self.step(event, envelope, cx);
                self.wait(step);
            }
            Body::RunCancelling(event) => {
                let step = self.step(event, envelope, cx);
                self.cancel(step);
            }
            Body::RunResumed(event) => {
                self.show_life(event.attempt, time, cx);
                self.amend(Amendment::resumed(event, time, now));
            }
            Body::RunReauthorized(event) => {
                self.show_life(event.attempt, time, cx);
                self.amend(Amendment::reauthorized(*event, time, now));
                return Scope::Watch;
            }
            Body::RunCompleted(event) => self.terminate(event, Reason::RunCompleted, envelope, cx),
            Body::RunFailed(event) => self.terminate(event, Reason::RunFailed, envelope, cx),
            Body::RunCancelled(event) => self.terminate(event, Reason::RunCancelled, envelope, cx),
            Body::RunAbandoned(event) => self.terminate(event, Reason::RunAbandoned, envelope, cx),
            from_broker => return self.take_report(envelope, from_broker, cx),
        }
        Scope::Run
    }

    fn take_report(&mut self, envelope: Envelope, body: Body, cx: &mut Context) -> Scope {
        let (world, time) = (cx.world, envelope.time);
        self.measure_report(&body, time, cx);
        match body {
            Body::GrantIssued(event) => return self.add_grant(*event, time, cx),
            Body::GrantUsed(event) => self.use_grant(&event, time, cx),
            Body::GrantRevoked(event) => {
                let death = Death { credential_ref: event.credential_ref, time };
                self.confirm_grant(event.grant_id.unwrap_or_default(), death, cx);
            }
            Body::RevocationFailed(event) => {
                let grant_id = event.grant_id.clone().unwrap_or_default();
                self.take_outcome(&grant_id, |tracked| event.means(tracked), &event.outcome(), cx);
            }
            Body::AccessRequested(asked) => {
                let key = envelope
                    .ticket
                    .map_or(RequestKey::Journal(world.clock.position, world.clock.entry), RequestKey::Ticket);
                self.request_access(Request { asked: *asked, arrival: cx.now(), key }, cx);
            }
            Body::RenewalFailed(event) => {
                self.conclude_renewal(
                    event.request_id.as_ref(),
                    None,
                    event.family.as_ref(),
                    Return::RenewalFailed(time),
                    cx,
                );
                if event.permanent {
                    let change =
                        Change::new(What::RenewalFailed { provider: event.provider }, envelope.into_cause(world));
                    cx.desk.controls.note_undoable(&self.id, None);
                    self.meet(Hit { change, released: Time::NEVER }, &world.rules);
                    return Scope::Run;
                }
            }
            Body::ActionStarted(event) => self.start_action(event.action_id, time, cx),
            Body::ActionConfirmed(event) => self.confirm_action(event.action_id),
            _ => {}
        }
        Scope::Nothing
    }

    fn step(&mut self, event: RunNotice, envelope: Envelope, cx: &mut Context) -> Step {
        if envelope.from_orchestrator {
            self.show_life(event.attempt, envelope.time, cx);
        } else {
            self.name_attempt(event.attempt, envelope.time, cx.now());
        }
        cx.desk.controls.note_undoable(&self.id, None);
        Step { attempt: event.attempt, cause: envelope.into_cause(cx.world) }
    }

    fn terminate(&mut self, event: RunNotice, reason: Reason, envelope: Envelope, cx: &mut Context) {
        if event.attempt.is_some() {
            self.name_attempt(event.attempt, envelope.time, cx.now());
        }
        let grounds = Grounds { reason, cause: envelope.into_cause(cx.world) };
        self.end_attempts(event.attempt.map_or(EVERY_ATTEMPT, |last| 0..=last), grounds, cx);
    }

    pub fn take_news(&mut self, news: RunNews, cx: &mut Context) -> Scope {
        match news {
            RunNews::ChildStarted { child, time, tie } => self.add_child(child, time, tie, cx),
            RunNews::ChildEnded { child } => self.remove_child(&child),
            RunNews::ParentEnded { parent, .. } | RunNews::ParentAuthority { parent, .. }
                if !self.is_child_of(&parent) => {}
            RunNews::ParentEnded { cause, .. } => {
                self.end_with_parent(cause, cx);
                return Scope::Run;
            }
            RunNews::ParentAuthority { inheritance, complete, generations, .. } => {
                self.inherit(inheritance, complete, generations, cx);
                return Scope::Run;
            }
            RunNews::HoldFamily { family, provider, time } => return self.hold(&family, &provider, time, cx),
            RunNews::PermitAnswered { request, permit } => return self.take_permit(*request, permit, cx),
            RunNews::PermitReported { request_id } => self.forget_renewal(&request_id),
            RunNews::PermitLapsed { family, provider, request_id, cause } => {
                let mut losses = self.losses(&cx.world.rules).into_iter();
                let revoked = losses.any(|loss| {
                    loss.holds_at(cx.now()) && loss.covers(&provider) && loss.answer() == Answer::AccessRevoked
                });
                if self.may_ask(Some(&provider)) && !revoked {
                    let id = [b"lapse", family.as_bytes(), request_id.as_bytes(), &cause.time.micros().to_le_bytes()];
                    self.order_reauthorization(
                        &id,
                        Some(&provider),
                        &Grounds { reason: Reason::RotationUnknown, cause },
                        cx,
                    );
                }
            }
        }
        Scope::Nothing
    }
}
