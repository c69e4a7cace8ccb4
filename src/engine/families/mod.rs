//! A credential that several workers or runs use: its row, and when it falls as a whole.

mod discard;
mod holders;
mod owner;
mod permits;
mod references;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use self::holders::Holders;
use self::permits::Permit;
use self::references::{Lineage, Reference};
use super::changes::Hit;
use super::context::{Context, World};
use super::limits::MAX_PACKED_ITEMS;
use super::table::{Key, Keys, Rest, Row};
use crate::model::{FamilyNews, Grounds, RunNews, Text, Time};

#[derive(Clone, Serialize, Deserialize)]
pub struct Family {
    name: Text,
    registration: Option<Registration>,
    version: u32,
    /// Every reference that may need revoking. They keep their places.
    pub references: Vec<Reference>,
    /// Each rotation's `request_id` and the reference that it spent, latest first.
    rotations: VecDeque<(Text, Text)>,
    /// The latest `grant.revoked` that named no reference. It also covers those that are read after it.
    dead_until: Time,
    holders: Holders,
    permit: Option<Permit>,
    /// The `request_id` and `time` of each `renewal.failed` that returned a permit, latest first.
    failures: VecDeque<(Text, Time)>,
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

impl Family {
    pub fn new(name: Text, now: Time) -> Self {
        Self {
            name,
            registration: None,
            version: 0,
            references: Vec::new(),
            rotations: VecDeque::new(),
            dead_until: Time::MIN,
            holders: Holders::default(),
            permit: None,
            failures: VecDeque::new(),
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

    pub fn is_standing(&self) -> bool {
        self.registration.as_ref().is_some_and(|registration| registration.standing)
    }

    fn lineages(&self) -> impl Iterator<Item = &Lineage> {
        self.references.iter().filter_map(|reference| reference.lineage.as_ref())
    }

    pub fn hear(&mut self, news: FamilyNews, cx: &mut Context) {
        match news {
            FamilyNews::Hold { run_id, linked, held } => self.holders.hear(run_id, linked, held, cx.now()),
            FamilyNews::PermitWanted(request) => {
                let permit = self.answer(&request, cx);
                cx.tell_run(&request.asked.run_id.clone(), RunNews::PermitAnswered { request, permit });
            }
            FamilyNews::PermitReturned { request_id, by } => self.take_return(request_id, by, cx),
        }
    }

    pub fn judge(&mut self, cx: &mut Context) {
        self.last_news = cx.now();
        self.due = Time::NEVER;
        let fallen: Vec<_> = (0..self.references.len()).map(|place| self.judge_owner(place, cx)).collect();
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

    fn keys(&self) -> Keys {
        let mut keys: Keys = self.lineages().filter_map(|each| each.owner.as_deref()).map(Key::actor).collect();
        keys.dedup();
        keys
    }

    fn is_bulky(&self) -> bool {
        self.references.len() + self.rotations.len() > MAX_PACKED_ITEMS
    }
}
