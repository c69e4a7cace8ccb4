//! What brokers and providers report about a run's grants (G4, G7).

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::context::Context;
use super::grant_list::By;
use super::judge::Scope;
use super::revocations::{Closure, Standing, Tracked};
use super::run::Run;
use super::table::Key;
use crate::model::{Finding, FindingKind, GrantIssued, GrantUsed, Note, Outcome, Return, Text, Time, share, shared};

#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub facts: GrantFacts,
    pub standing: Standing,
    /// When it must be judged again.
    pub due: Time,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GrantFacts {
    pub id: Text,
    /// Empty if the grant only borrows its family's credential.
    pub credential_ref: Text,
    #[serde(deserialize_with = "shared")]
    pub access: Arc<Access>,
    pub resource: Option<Text>,
    pub time: Time,
    pub arrival: Time,
    pub expires_at: Time,
    pub attempt: Option<u32>,
    pub links: Option<Box<Links>>,
    is_twin: bool,
    pub used: bool,
    use_reported: bool,
    /// It was confirmed by a `grant.revoked` that named no reference, which also covers others under its id.
    confirmed_by_id: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub provider: Text,
    pub action: Option<Text>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Links {
    pub authorization_ref: Option<Text>,
    pub family: Option<Text>,
    pub continues: Option<Text>,
    pub reason: Option<Note>,
    /// When both it and the grant that continues it had arrived.
    pub continued_at: Option<Time>,
}

/// A `grant.revoked`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Death {
    pub credential_ref: Option<Text>,
    pub time: Time,
}

impl Death {
    pub fn covers(&self, credential_ref: &Text, reported: Time) -> bool {
        self.credential_ref.as_ref().map_or(reported <= self.time, |dead| dead == credential_ref)
    }
}

impl Grant {
    pub fn is_closed(&self) -> bool {
        matches!(self.standing, Standing::Closed { .. })
    }
}

impl GrantFacts {
    pub fn authorization_ref(&self) -> Option<&Text> {
        self.links.as_ref()?.authorization_ref.as_ref()
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> + use<> {
        let authorization = self.authorization_ref().map(|reference| Key::authorization(reference));
        [Key::provider(&self.access.provider)].into_iter().chain(authorization)
    }

    pub fn tracked<'a>(&'a self, run_id: &'a Text, place: usize) -> Tracked<'a> {
        Tracked {
            owner: run_id,
            grant_id: Some(&self.id),
            provider: &self.access.provider,
            credential_ref: &self.credential_ref,
            is_twin: self.is_twin,
            issued_at: self.time,
            expires_at: self.expires_at,
            place: place as u32,
        }
    }
}

impl Run {
    pub fn add_grant(&mut self, event: GrantIssued, time: Time, cx: &mut Context) -> Scope {
        let credential_ref = event.credential_ref.unwrap_or_default();
        let namesakes = self.grants.find(By::Id, &event.grant_id);
        let mut same_reference = namesakes
            .iter()
            .map(|place| &self.grants[*place].facts)
            .filter(|known| known.credential_ref == credential_ref);
        let is_twin = same_reference.clone().next().is_some();
        if same_reference.any(|known| known.access.provider == event.provider) {
            return Scope::Nothing;
        }
        let continues = event.continues.filter(|continued| *continued != event.grant_id);
        let mut report = |kind, detail| cx.report(Finding::new(kind, detail).on_grant(&self.id, &event.grant_id));
        if namesakes.len() == 1 {
            report(FindingKind::GrantIdReused, "this grant_id was reported with another credential; each is tracked");
        }
        if continues.is_some() && event.reason.is_none() {
            report(FindingKind::RenewalWithoutReason, "the grant continues another and gives no reason");
        }
        self.note_activity(event.attempt, time, cx);
        self.conclude_renewal(
            event.request_id.as_ref(),
            continues.as_ref(),
            event.family.as_ref(),
            Return::GrantIssued,
            cx,
        );

        let continued_at = (!self.grants.find(By::Continues, &event.grant_id).is_empty()).then(|| cx.now());
        let links = Links {
            authorization_ref: event.authorization_ref,
            family: event.family,
            continues,
            reason: event.reason,
            continued_at,
        };
        let mut scope =
            if time < self.grants.earliest() && time < self.started_at() { Scope::Watch } else { Scope::Nothing };
        if let Some(family) = &links.family {
            self.hold(family, &event.provider, time, cx);
            scope = scope.max(Scope::Run);
        }
        let replaced = links.continues.as_ref().map(|id| self.grants.find(By::Id, id)).unwrap_or_default();
        let facts = GrantFacts {
            id: event.grant_id,
            credential_ref,
            access: share(Access { provider: event.provider, action: event.action }),
            resource: event.resource,
            time,
            arrival: cx.now(),
            expires_at: event.expires_at.unwrap_or(Time::NEVER),
            attempt: event.attempt,
            links: (links != Links::default()).then(|| Box::new(links)),
            is_twin,
            used: false,
            use_reported: false,
            confirmed_by_id: false,
        };
        let mut keys: SmallVec<[Key; 3]> = facts.keys().collect();
        if let Some(actor) = event.actor_id.filter(|actor| self.actors().all(|known| known != actor)) {
            keys.push(Key::actor(&actor));
            self.authority.get_or_insert_default().grant_actors.push(actor);
        }
        let died = self.earlier_death(&facts, &namesakes);
        let place = self.grants.push(Grant { facts, standing: Standing::Live, due: Time::MIN });
        if let Some(time) = died {
            self.close_grant(place, Closure::Confirmed, time, cx);
        }
        for place in replaced {
            self.grants.change(place, |old| {
                old.facts.links.get_or_insert_default().continued_at.get_or_insert(cx.now());
                old.due = Time::MIN;
            });
        }
        if scope != Scope::Watch && self.watch(Some(&keys), cx) { Scope::Run } else { scope }
    }

    fn earlier_death(&self, facts: &GrantFacts, namesakes: &[usize]) -> Option<Time> {
        let early = self.dealings.as_ref().and_then(|dealings| dealings.early_deaths.get(&facts.id));
        let reported = early.into_iter().flatten().find(|death| death.covers(&facts.credential_ref, facts.time));
        reported.map(|death| death.time).or_else(|| {
            namesakes.iter().map(|place| &self.grants[*place]).find_map(|namesake| match namesake.standing {
                Standing::Closed { at, .. } if namesake.facts.confirmed_by_id && facts.time <= at => Some(at),
                _ => None,
            })
        })
    }

    pub fn close_grant(&mut self, place: usize, closure: Closure, at: Time, cx: &mut Context) {
        self.grants.change(place, |grant| {
            grant.standing.close(grant.facts.tracked(&self.id, place), closure, at, cx);
            grant.due = Time::NEVER;
        });
    }

    pub fn confirm_grant(&mut self, grant_id: Text, death: Death, cx: &mut Context) {
        let mut covered = self.grants.find(By::Id, &grant_id);
        covered.retain(|place| death.covers(&self.grants[*place].facts.credential_ref, self.grants[*place].facts.time));
        for &place in &covered {
            if death.credential_ref.is_none() && !self.grants[place].is_closed() {
                self.grants.change(place, |grant| grant.facts.confirmed_by_id = true);
            }
            self.close_grant(place, Closure::Confirmed, death.time, cx);
        }
        if covered.is_empty() {
            let early = self.dealings.get_or_insert_default().early_deaths.entry(grant_id).or_default();
            if !early.contains(&death) {
                early.push(death);
            }
        }
    }

    /// Applies a provider's outcome to the grants under `grant_id` that `is_meant` picks.
    pub fn take_outcome(
        &mut self,
        grant_id: &Text,
        is_meant: impl Fn(Tracked) -> bool,
        outcome: &Outcome,
        cx: &mut Context,
    ) {
        for place in self.grants.find(By::Id, grant_id) {
            let meant = &self.grants[place].facts;
            if !is_meant(meant.tracked(&self.id, place)) {
                continue;
            }
            // Whichever of two grants of one credential goes second would otherwise find it absent.
            let mut places = match outcome {
                Outcome::SeenLive => self.grants.find(By::Reference, &meant.credential_ref),
                _ => [place].into_iter().collect(),
            };
            places.retain(|other| self.grants[*other].facts.access.provider == meant.access.provider);
            for place in places {
                self.grants.change(place, |grant| {
                    grant.standing.take_outcome(grant.facts.tracked(&self.id, place), outcome, cx);
                    grant.due = Time::MIN;
                });
            }
        }
    }

    pub fn use_grant(&mut self, event: &GrantUsed, time: Time, cx: &mut Context) {
        self.note_activity(None, time, cx);
        // Of several credentials under one id, the use is of the one that lived longest.
        let namesakes = self.grants.find(By::Id, &event.grant_id).into_iter();
        let Some(place) = namesakes.max_by_key(|place| self.grants[*place].standing.revoked_at()) else { return };
        self.grants.change(place, |grant| {
            grant.facts.used = true;
            let too_late = time > grant.standing.revoked_at() + cx.world.rules.clock_skew;
            if too_late && !std::mem::replace(&mut grant.facts.use_reported, true) {
                let finding =
                    Finding::new(FindingKind::UsedAfterRevocation, format!("the credential was used at {time}"));
                cx.report(finding.on_grant(&self.id, &grant.facts.id));
            }
        });
    }
}
