//! A run's row: the facts known about it. Parts that most runs never need are boxed, and made on first use.

use std::hint::black_box;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::actions::Actions;
use super::attempts::{Attempt, Ending};
use super::authority::Authority;
use super::children::Kin;
use super::context::{Context, World};
use super::gate::Dealings;
use super::grant_list::GrantList;
use super::grants::Grant;
use super::limits::MAX_PACKED_ITEMS;
use super::table::{Key, Keys, Rest, Row};
use super::terms::{Steps, Terms};
use crate::model::{Finding, FindingKind, Text, Time};

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub id: Text,
    pub terms: Option<Terms>,
    /// Those that an orchestrator has named, in ascending order.
    pub attempts: SmallVec<Attempt, 1>,
    /// In order of arrival: the first that covers an attempt stands.
    pub endings: SmallVec<Ending, 1>,
    pub grants: GrantList,
    pub steps: Option<Box<Steps>>,
    pub authority: Option<Box<Authority>>,
    pub kin: Option<Box<Kin>>,
    pub dealings: Option<Box<Dealings>>,
    pub actions: Option<Box<Actions>>,
    /// When the run as a whole must be judged again. Its grants have times of their own.
    pub due: Time,
    /// Retention counts from here: its end, or the last news of a run that never showed life.
    pub idle_since: Time,
    /// The highest attempt for which `run.access_ended` has been sent.
    pub stopped_attempt: Option<u32>,
    pub indexed: bool,
    /// A bit for each kind of finding already raised.
    raised: u32,
}

impl Run {
    pub fn new(id: Text, now: Time) -> Self {
        Self {
            id,
            terms: None,
            attempts: SmallVec::new(),
            endings: SmallVec::new(),
            grants: GrantList::default(),
            steps: None,
            authority: None,
            kin: None,
            dealings: None,
            actions: None,
            due: Time::NEVER,
            idle_since: now,
            stopped_attempt: None,
            indexed: false,
            raised: 0,
        }
    }

    pub fn wake(&self) -> Time {
        self.due.min(self.grants.next_due())
    }

    pub fn rest(&self) -> Rest {
        if self.is_live() || self.grants.live() > 0 || self.has_children() || self.holds_a_family() {
            Rest::Active
        } else if self.grants.open() > 0 || self.wake() != Time::NEVER {
            Rest::Owing
        } else {
            Rest::Done
        }
    }

    /// R8. The archive frees rows later than this, a page at a time, and that must not show.
    pub fn is_forgotten(&self, world: &World) -> bool {
        self.rest() == Rest::Done && world.clock.is_due(world.clock.after(self.idle_since, world.rules.ended_retention))
    }

    /// Returns whether this is the first time.
    pub fn raise(&mut self, bit: u32) -> bool {
        let before = self.raised;
        self.raised |= 1 << bit;
        self.raised != before
    }

    pub fn report_once(&mut self, kind: FindingKind, detail: &str, cx: &mut Context) {
        if self.raise(kind as u32) {
            cx.report(Finding::new(kind, detail).on_run(&self.id));
        }
    }
}

impl Row for Run {
    fn id(&self) -> &Text {
        &self.id
    }

    fn keys(&self) -> Keys {
        let mut keys = Keys::new();
        keys.extend(self.actors().map(|actor| Key::actor(actor)));
        if let Some(terms) = &self.terms {
            keys.extend(terms.shared.roles.iter().flatten().map(|role| Key::role(role)));
            keys.extend(terms.shared.policy_id.as_deref().map(Key::policy));
            keys.extend(terms.authorization_ref.as_deref().map(Key::authorization));
        }
        for amendment in self.amendments() {
            keys.extend(amendment.roles.iter().flatten().map(|role| Key::role(role)));
            keys.extend(amendment.authorization_ref.as_deref().map(Key::authorization));
        }
        keys.extend(self.grants.iter().flat_map(|grant| grant.facts.keys()));
        keys.extend(self.family_providers().map(|provider| Key::provider(provider)));
        keys.dedup();
        keys
    }

    fn touch(&self) {
        black_box((
            self.id.bytes().next_back(),
            self.terms.is_some(),
            self.attempts.len(),
            self.endings.len(),
            self.due,
        ));
        for Grant { facts, standing, due } in self.grants.iter().take(4) {
            black_box((facts.id.len(), facts.time, standing.open().map(|revocation| revocation.at), *due));
        }
    }

    fn is_bulky(&self) -> bool {
        let steps = self.steps.as_ref().map_or(0, |steps| steps.len());
        let dealings = self.dealings.as_ref().map_or(0, |dealings| dealings.len());
        let actions = self.actions.as_ref().map_or(0, |actions| actions.len());
        self.grants.len() + self.attempts.len() + self.hits().len() + steps + dealings + actions > MAX_PACKED_ITEMS
    }
}
