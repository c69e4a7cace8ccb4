//! Rules F1 to F5: a credential that several workers or runs use, and one permit at a time to rotate it.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::authority::falls_at;
use super::changes::{Hit, What};
use super::context::{Context, World};
use super::grants::Death;
use super::revocations::{Closure, Standing, Tracked};
use super::table::{Key, Rest, Row};
use crate::model::{
    Answer, FamilyNews, FamilyRegistered, FamilyRotated, Finding, FindingKind, Grounds, Outcome, PermitAnswer, Reason,
    Request, RequestKey, Return, Rules, RunNews, Text, Time, Timer,
};

/// How many rotations back a repeat or a spent reference is recognised.
const REMEMBERED_ROTATIONS: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Family {
    name: Text,
    registration: Option<Registration>,
    version: u32,
    /// Every reference that may need revoking. They keep their places.
    pub references: Vec<Reference>,
    /// Each rotation's `request_id` and the reference that it spent, latest first.
    rotations: VecDeque<(Text, Text)>,
    holders: BTreeSet<Text>,
    last_release: Option<Time>,
    permit: Option<Permit>,
    revoked: Option<Grounds>,
    hits: Vec<Hit>,
    last_news: Time,
    pub due: Time,
}

#[derive(Clone, Serialize, Deserialize)]
struct Registration {
    standing: bool,
    rotates: bool,
    /// The place of the reference in use.
    current: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Reference {
    credential_ref: Text,
    reported: Time,
    /// Of the registration that it descends from. `None` until the family has one.
    lineage: Option<Lineage>,
    pub standing: Standing,
}

#[derive(Clone, Serialize, Deserialize)]
struct Lineage {
    provider: Text,
    owner: Option<Text>,
    time: Time,
    arrival: Time,
}

#[derive(Clone, Serialize, Deserialize)]
struct Permit {
    run_id: Text,
    request_id: Text,
    worker_id: Option<Text>,
    expires: Time,
    /// The one asking that was told of it. `None` once there have been several.
    told: Option<RequestKey>,
    lapse_reported: bool,
}

impl Lineage {
    /// F5: when a change to the owner takes what descends from this registration.
    fn falls_to(&self, hit: &Hit, rules: &Rules) -> Option<(Time, Reason)> {
        let (time, known) = (hit.change.time(), self.arrival.max(hit.change.cause.arrival));
        let is_owner = |actor| self.owner.as_ref() == Some(actor);
        match &hit.change.what {
            What::Disabled { actor } if is_owner(actor) => {
                Some((falls_at(time, hit.released, self.time, known, rules)?, Reason::ActorDisabled))
            }
            What::Consent { actor, provider } if is_owner(actor) && self.time <= time => provider
                .as_ref()
                .is_none_or(|only| *only == self.provider)
                .then_some((Time::MIN, Reason::ConsentWithdrawn)),
            _ => None,
        }
    }
}

impl Reference {
    /// `None` while its provider is unknown.
    fn parts<'a>(&'a mut self, family: &'a Text, place: usize) -> Option<(&'a mut Standing, Tracked<'a>)> {
        let tracked = track(family, &self.credential_ref, self.lineage.as_ref()?, self.reported, place);
        Some((&mut self.standing, tracked))
    }

    pub fn tracked<'a>(&'a self, family: &'a Text, place: usize) -> Option<Tracked<'a>> {
        Some(track(family, &self.credential_ref, self.lineage.as_ref()?, self.reported, place))
    }
}

fn track<'a>(
    owner: &'a Text,
    credential_ref: &'a Text,
    lineage: &'a Lineage,
    issued_at: Time,
    place: usize,
) -> Tracked<'a> {
    let (provider, place) = (&lineage.provider, place as u32);
    Tracked {
        owner,
        grant_id: None,
        provider,
        credential_ref,
        is_twin: false,
        issued_at,
        expires_at: Time::NEVER,
        place,
    }
}

impl Family {
    pub fn new(name: Text, now: Time) -> Self {
        Self {
            name,
            registration: None,
            version: 0,
            references: Vec::new(),
            rotations: VecDeque::new(),
            holders: BTreeSet::new(),
            last_release: None,
            permit: None,
            revoked: None,
            hits: Vec::new(),
            last_news: now,
            due: Time::NEVER,
        }
    }

    fn current(&self) -> Option<(&Registration, &Reference, &Lineage)> {
        let registration = self.registration.as_ref()?;
        let reference = &self.references[registration.current];
        Some((registration, reference, reference.lineage.as_ref()?))
    }

    fn place_of(&self, credential_ref: &Text) -> Option<usize> {
        self.references.iter().position(|known| known.credential_ref == credential_ref)
    }

    fn has_had(&self, credential_ref: &Text) -> bool {
        self.place_of(credential_ref).is_some() || self.rotations.iter().any(|(_, spent)| spent == credential_ref)
    }

    fn add_reference(&mut self, credential_ref: Text, reported: Time, lineage: Option<Lineage>) -> usize {
        self.references.push(Reference { credential_ref, reported, lineage, standing: Standing::Live });
        self.references.len() - 1
    }

    pub fn register(&mut self, event: FamilyRegistered, time: Time, cx: &mut Context) {
        if self.registration.is_none() || !self.has_had(&event.credential_ref) {
            let lineage = Lineage { provider: event.provider.clone(), owner: event.actor_id, time, arrival: cx.now() };
            for early in &mut self.references {
                early.lineage.get_or_insert_with(|| lineage.clone());
            }
            let known = self.place_of(&event.credential_ref);
            let current = known.unwrap_or_else(|| self.add_reference(event.credential_ref, time, Some(lineage)));
            if self.revoked.as_ref().is_some_and(|was| was.reason != Reason::FamilyReleased && was.cause.time < time) {
                (self.revoked, self.last_release, self.version) = (None, None, 0);
                self.holders.clear();
            }
            if self.revoked.is_none() && self.current().is_none_or(|(_, _, latest)| latest.time <= time) {
                let (standing, rotates) = (event.standing, event.rotates.unwrap_or(true));
                self.registration = Some(Registration { standing, rotates, current });
                self.version += 1;
                self.free_permit(cx);
            }
            self.watch(cx);
        }
        if let Some(run_id) = event.run_id {
            cx.tell_run(&run_id, RunNews::HoldFamily { family: self.name.clone(), provider: event.provider, time });
            self.holders.insert(run_id);
        }
    }

    fn watch(&mut self, cx: &mut Context) {
        let registered = self.references.iter().filter_map(|each| Some(each.lineage.as_ref()?.time)).min();
        for key in self.keys() {
            cx.index.insert(key, cx.slot);
            for hit in cx.world.changes.bearing_on(key, registered.unwrap_or(Time::MIN)) {
                self.meet(hit, &cx.world.rules);
            }
        }
    }

    pub fn meet(&mut self, hit: Hit, rules: &Rules) {
        let mut lineages = self.references.iter().filter_map(|reference| reference.lineage.as_ref());
        if !hit.refresh(&mut self.hits) && lineages.any(|lineage| lineage.falls_to(&hit, rules).is_some()) {
            self.hits.push(hit);
        }
    }

    pub fn rotate(&mut self, event: FamilyRotated, time: Time, cx: &mut Context) {
        let FamilyRotated { request_id, credential_ref, .. } = event;
        let is_known = self.has_had(&credential_ref);
        if is_known && self.rotations.iter().any(|(earlier, _)| *earlier == request_id) {
            return;
        }
        let permitted = self.permit.as_ref().is_some_and(|permit| permit.request_id == request_id);
        let lineage = self.current().map(|(_, _, lineage)| lineage.clone());
        let Some(registration) = self.registration.as_mut().filter(|_| permitted) else {
            let detail = format!("request {request_id} holds no permit to rotate; its reference goes with the family");
            cx.report(Finding::new(FindingKind::StaleRotation, detail).on_family(&self.name));
            if !is_known {
                self.add_reference(credential_ref, time, lineage);
            }
            return;
        };
        let current = &mut self.references[registration.current];
        let spent = current.credential_ref.clone();
        if current.standing.is_live() {
            (current.credential_ref, current.reported) = (credential_ref, time);
        } else if !is_known {
            // The old one has had its command, and stays until that is confirmed.
            registration.current = self.references.len();
            self.add_reference(credential_ref, time, lineage);
        }
        self.rotations.truncate(REMEMBERED_ROTATIONS - 1);
        self.rotations.push_front((request_id, spent));
        self.version += 1;
        self.free_permit(cx);
    }

    fn free_permit(&mut self, cx: &mut Context) {
        if let Some(permit) = self.permit.take() {
            cx.tell_run(&permit.run_id, RunNews::PermitReported { request_id: permit.request_id });
        }
    }

    pub fn hear(&mut self, news: FamilyNews, cx: &mut Context) {
        match news {
            FamilyNews::Hold { run_id, held: true } => drop(self.holders.insert(run_id)),
            FamilyNews::Hold { run_id, held: false } => {
                if self.holders.remove(&run_id) || self.last_release.is_none() {
                    self.last_release = Some(cx.now());
                }
            }
            FamilyNews::PermitWanted(request) => {
                let permit = self.answer(&request, cx);
                cx.tell_run(&request.asked.run_id.clone(), RunNews::PermitAnswered { request, permit });
            }
            FamilyNews::PermitReturned { request_id, by } => {
                let frees = |permit: &Permit| match by {
                    Return::RenewalFailed => true,
                    Return::GrantIssued => self.registration.as_ref().is_some_and(|registration| !registration.rotates),
                    Return::Undelivered(key) => permit.told == Some(key),
                };
                if self.permit.as_ref().is_some_and(|permit| permit.request_id == request_id && frees(permit)) {
                    self.free_permit(cx);
                }
            }
        }
    }

    /// Step 8 of the gate.
    fn answer(&mut self, request: &Request, cx: &Context) -> PermitAnswer {
        let (World { rules, clock, .. }, asked, now) = (cx.world, &request.asked, cx.now());
        let refusal = |answer, current| PermitAnswer { answer, expires: Time::NEVER, current };
        if clock.is_stale(now, rules) {
            return refusal(Answer::StaleView, None);
        }
        let usable = self.current().filter(|(_, reference, lineage)| {
            reference.standing.is_live()
                && lineage.provider == asked.provider
                && self.hits.iter().all(|hit| lineage.falls_to(hit, rules).is_none())
        });
        let Some((registration, reference, _)) = usable else { return refusal(Answer::UnknownFamily, None) };
        let (rotates, current) = (registration.rotates, Some((self.version, reference.credential_ref.clone())));
        if asked.family_version != Some(self.version) {
            return refusal(Answer::StaleVersion, current);
        }
        let expires = match &mut self.permit {
            Some(held) if now < held.expires => {
                if (&held.run_id, &held.request_id, &held.worker_id)
                    != (&asked.run_id, &asked.request_id, &asked.worker_id)
                {
                    return refusal(Answer::RenewalInProgress, None);
                }
                held.told = None;
                held.expires
            }
            Some(_) if rotates => return refusal(Answer::RotationUnknown, None),
            free => {
                let permit = Permit {
                    run_id: asked.run_id.clone(),
                    request_id: asked.request_id.clone(),
                    worker_id: asked.worker_id.clone(),
                    expires: now + rules.permit_ttl,
                    told: Some(request.key),
                    lapse_reported: false,
                };
                free.insert(permit).expires
            }
        };
        self.holders.insert(asked.run_id.clone());
        PermitAnswer { answer: Answer::Allowed, expires, current }
    }

    pub fn confirm(&mut self, death: &Death, cx: &mut Context) {
        if let Some(early) = death.credential_ref.clone().filter(|dead| !self.has_had(dead)) {
            let place = self.add_reference(early, death.time, None);
            let (closure, at) = (Closure::Confirmed, death.time);
            self.references[place].standing = Standing::Closed { closure, at, reason: None, revoked_at: at };
        }
        for (place, reference) in self.references.iter_mut().enumerate() {
            if death.covers(&reference.credential_ref, reference.reported)
                && let Some((standing, tracked)) = reference.parts(&self.name, place)
            {
                standing.close(tracked, Closure::Confirmed, death.time, cx);
            }
        }
    }

    pub fn take_outcome(&mut self, is_meant: impl Fn(Tracked) -> bool, outcome: &Outcome, cx: &mut Context) {
        for (place, reference) in self.references.iter_mut().enumerate() {
            if let Some((standing, tracked)) =
                reference.parts(&self.name, place).filter(|(_, tracked)| is_meant(*tracked))
            {
                standing.take_outcome(tracked, outcome, cx);
            }
        }
    }

    pub fn judge(&mut self, cx: &mut Context) {
        self.last_news = cx.now();
        self.due = Time::NEVER;
        let mut fallen = Vec::new();
        for place in 0..self.references.len() {
            fallen.push(self.judge_owner(place, cx));
        }
        if self.revoked.is_none() {
            let current = self.registration.as_ref().and_then(|registration| fallen[registration.current].clone());
            self.revoked = current.or_else(|| self.judge_holders(cx));
        }
        for (place, (reference, fallen)) in self.references.iter_mut().zip(fallen).enumerate() {
            let Some((standing, tracked)) = reference.parts(&self.name, place) else { continue };
            if let Some(grounds) = fallen.or_else(|| self.revoked.clone()).filter(|_| standing.is_live()) {
                standing.revoke(tracked, grounds, cx);
            }
            self.due = self.due.min(standing.follow_up(tracked, cx));
        }
        self.judge_permit(cx);
        if self.rest() != Rest::Active {
            self.keys().into_iter().for_each(|key| cx.index.remove(key, cx.slot));
        } else if self.keys().into_iter().any(|key| !cx.index.contains(key, cx.slot)) {
            self.watch(cx);
            self.judge(cx);
        }
    }

    /// F5.
    fn judge_owner(&mut self, place: usize, cx: &Context) -> Option<Grounds> {
        let lineage = self.references[place].lineage.as_ref()?;
        let falls = self.hits.iter().filter_map(|hit| Some((lineage.falls_to(hit, &cx.world.rules)?, &hit.change)));
        let ((due, reason), change) = falls.min_by_key(|((due, _), change)| (*due, change.time()))?;
        if !cx.is_due(due) {
            self.due = self.due.min(due);
            return None;
        }
        Some(Grounds { reason, cause: change.cause.clone() })
    }

    /// F4.
    fn judge_holders(&mut self, cx: &mut Context) -> Option<Grounds> {
        let (_, _, lineage) =
            self.current().filter(|(registration, ..)| !registration.standing && self.holders.is_empty())?;
        let World { rules, clock, .. } = cx.world;
        let (due, timer) = match self.last_release {
            Some(release) => (clock.after(release.max(lineage.arrival), rules.family_linger), Timer::FamilyLinger),
            None => (clock.orphaned_at(lineage.time, lineage.arrival, rules), Timer::OrphanGrace),
        };
        let certain = cx.once_all_shards_reach(due);
        if !cx.is_due(certain) {
            self.due = self.due.min(certain);
            return None;
        }
        Some(cx.timer_grounds(Reason::FamilyReleased, timer, due))
    }

    /// F3.
    fn judge_permit(&mut self, cx: &mut Context) {
        let Some((registration, _, lineage)) = self.current().filter(|_| self.revoked.is_none()) else { return };
        let (rotates, provider) = (registration.rotates, lineage.provider.clone());
        let Some(permit) = self.permit.as_mut().filter(|permit| rotates && !permit.lapse_reported) else { return };
        // A failure is reported to the run's shard first.
        let due = cx.once_all_shards_reach(permit.expires);
        if !cx.is_due(due) {
            self.due = self.due.min(due);
            return;
        }
        permit.lapse_reported = true;
        let cause = cx.timer_grounds(Reason::RotationUnknown, Timer::PermitTtl, permit.expires).cause;
        let (family, request_id) = (self.name.clone(), permit.request_id.clone());
        cx.tell_run(&permit.run_id, RunNews::PermitLapsed { family, provider, request_id, cause });
    }

    pub fn rest(&self) -> Rest {
        let known = || self.references.iter().filter(|reference| reference.lineage.is_some());
        if known().any(|reference| reference.standing.is_live()) || !self.holders.is_empty() {
            Rest::Active
        } else if known().any(|reference| reference.standing.open().is_some()) || self.due != Time::NEVER {
            Rest::Owing
        } else {
            Rest::Done
        }
    }

    pub fn is_forgotten(&self, world: &World) -> bool {
        self.rest() == Rest::Done && world.clock.is_due(world.clock.after(self.last_news, world.rules.ended_retention))
    }
}

impl Row for Family {
    fn id(&self) -> &Text {
        &self.name
    }

    fn keys(&self) -> Vec<Key> {
        let owners = self.references.iter().filter_map(|reference| reference.lineage.as_ref()?.owner.as_deref());
        owners.map(Key::actor).collect()
    }
}
