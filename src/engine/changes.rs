//! The identity changes that a shard remembers, for runs that it hears of only afterwards (A1, A6).

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::clock::Clock;
use super::table::Key;
use crate::model::{Body, Cause, Rules, Text, Time, encode, shared};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum What {
    Role {
        actor: Option<Text>,
        role: Option<Text>,
    },
    Consent {
        actor: Text,
        provider: Option<Text>,
    },
    Policy {
        policy: Text,
        version: Option<Text>,
    },
    ActorAuthorization {
        actor: Text,
        provider: Option<Text>,
    },
    Authorization {
        reference: Text,
        provider: Option<Text>,
    },
    Disabled {
        actor: Text,
    },
    Enabled {
        actor: Text,
    },
    Incident {
        incident: Text,
        actor: Option<Text>,
        provider: Option<Text>,
    },
    IncidentClosed {
        incident: Text,
    },
    /// Names its run, so only that run keeps it.
    RenewalFailed {
        provider: Text,
    },
    /// By an operator.
    ActorRevoked {
        actor: Text,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    /// The same for a repeat, and on every shard.
    pub digest: u64,
    pub what: What,
    pub cause: Arc<Cause>,
}

/// A change as a row keeps it, since the row may outlast the shard's memory of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hit {
    #[serde(deserialize_with = "shared")]
    pub change: Arc<Change>,
    /// When the actor was enabled or the incident closed, else [`Time::NEVER`].
    pub released: Time,
}

impl What {
    pub fn of(body: Body) -> Option<Self> {
        Some(match body {
            Body::ActorDisabled(event) => Self::Disabled { actor: event.actor_id },
            Body::ActorEnabled(event) => Self::Enabled { actor: event.actor_id },
            Body::RoleChanged(event) => Self::Role { actor: event.actor_id, role: event.role },
            Body::ConsentWithdrawn(event) => Self::Consent { actor: event.actor_id, provider: event.provider },
            Body::PolicyChanged(event) => Self::Policy { policy: event.policy_id, version: event.policy_version },
            Body::AuthorizationRevoked(event) => match event.authorization_ref {
                Some(reference) => Self::Authorization { reference, provider: event.provider },
                None => Self::ActorAuthorization { actor: event.actor_id?, provider: event.provider },
            },
            Body::IncidentOpened(event) => {
                Self::Incident { incident: event.incident_id, actor: event.actor_id, provider: event.provider }
            }
            Body::IncidentClosed(event) => Self::IncidentClosed { incident: event.incident_id },
            _ => return None,
        })
    }

    /// The actor from whom it takes something.
    pub fn actor(&self) -> Option<&Text> {
        match self {
            Self::Role { actor, .. } | Self::Incident { actor, .. } => actor.as_ref(),
            Self::Consent { actor, .. }
            | Self::ActorAuthorization { actor, .. }
            | Self::Disabled { actor }
            | Self::ActorRevoked { actor } => Some(actor),
            _ => None,
        }
    }

    /// What it can be asked for by, other than its event's `id`.
    pub fn name(&self) -> Option<&Text> {
        match self {
            Self::Role { role, .. } => role.as_ref(),
            Self::Policy { policy: name, .. }
            | Self::Authorization { reference: name, .. }
            | Self::Incident { incident: name, .. } => Some(name),
            _ => None,
        }
    }

    /// Where the rows that it may hit are indexed.
    pub fn key(&self) -> Option<Key> {
        self.actor().map(|actor| Key::actor(actor)).or_else(|| match self {
            Self::Role { role, .. } => role.as_deref().map(Key::role),
            Self::Policy { policy, .. } => Some(Key::policy(policy)),
            Self::Authorization { reference, .. } => Some(Key::authorization(reference)),
            Self::Incident { provider, .. } => provider.as_deref().map(Key::provider),
            _ => None,
        })
    }

    /// Where a hold and its release find each other.
    fn pairing_key(&self) -> Option<Key> {
        match self {
            Self::Disabled { actor } | Self::Enabled { actor } => Some(Key::actor(actor)),
            Self::Incident { incident, .. } | Self::IncidentClosed { incident } => Some(Key::incident(incident)),
            _ => None,
        }
    }

    fn is_hold(&self) -> bool {
        matches!(self, Self::Disabled { .. } | Self::Incident { .. })
    }

    /// Whether it also bears on runs that begin after it.
    pub fn is_lasting(&self) -> bool {
        self.pairing_key().is_some() || matches!(self, Self::Authorization { .. })
    }
}

impl Change {
    pub fn new(what: What, cause: Arc<Cause>) -> Arc<Self> {
        let mut content = Vec::new();
        encode(&(&what, cause.time), &mut content);
        Arc::new(Self { digest: xxh3_64(&content), what, cause })
    }

    pub fn time(&self) -> Time {
        self.cause.time
    }

    fn releases(&self, hold: &Self) -> bool {
        match (&self.what, &hold.what) {
            (What::Enabled { actor }, What::Disabled { actor: held }) => actor == held && self.time() > hold.time(),
            (What::IncidentClosed { incident }, What::Incident { incident: held, .. }) => {
                incident == held && self.time() >= hold.time()
            }
            _ => false,
        }
    }

    fn places(&self) -> impl Iterator<Item = Place> {
        self.what.key().into_iter().chain(self.what.pairing_key()).map(|key| (key, self.time(), self.digest))
    }
}

type Place = (Key, Time, u64);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Shelf {
    by_key: BTreeMap<Place, Arc<Change>>,
    /// Holds are not in here: they go with their release.
    by_arrival: BinaryHeap<Reverse<(Time, Place)>>,
}

impl Shelf {
    fn since(&self, key: Key, time: Time) -> impl Iterator<Item = &Arc<Change>> {
        let later = self.by_key.range((key, time, 0)..);
        later.take_while(move |(place, _)| place.0 == key).map(|(_, change)| change)
    }

    fn paired_with(&self, change: &Change, since: Time) -> impl Iterator<Item = &Arc<Change>> {
        change.what.pairing_key().into_iter().flat_map(move |key| self.since(key, since))
    }

    fn released_by(&self, release: &Change) -> Vec<Arc<Change>> {
        self.paired_with(release, Time::MIN).filter(|hold| release.releases(hold)).cloned().collect()
    }

    fn forget(&mut self, expired: impl Fn(Time) -> bool) {
        while let Some(&Reverse((arrival, place))) = self.by_arrival.peek()
            && expired(arrival)
        {
            self.by_arrival.pop();
            if let Some(change) = self.by_key.remove(&place) {
                for hold in self.released_by(&change) {
                    hold.places().for_each(|place| drop(self.by_key.remove(&place)));
                }
            }
        }
    }
}

/// Each shelf is copied on its first change after a snapshot, and only while that snapshot is being written.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Changes {
    passing: Arc<Shelf>,
    lasting: Arc<Shelf>,
}

impl Changes {
    /// Remembers a change, and returns those that rows must now look at: itself, or the holds that it releases.
    pub fn insert(&mut self, change: Arc<Change>) -> Vec<Hit> {
        let shelf = Arc::make_mut(if change.what.is_lasting() { &mut self.lasting } else { &mut self.passing });
        if change.places().all(|place| shelf.by_key.contains_key(&place)) {
            return Vec::new();
        }
        for place in change.places() {
            shelf.by_key.insert(place, change.clone());
            if !change.what.is_hold() {
                shelf.by_arrival.push(Reverse((change.cause.arrival, place)));
            }
        }
        let affected = if change.what.key().is_some() { vec![change] } else { shelf.released_by(&change) };
        affected.iter().map(|change| self.hit(change)).collect()
    }

    /// Forgets and returns the changes that are picked, of those that take something away.
    pub fn remove(&mut self, is_picked: impl Fn(&Change) -> bool) -> Vec<Arc<Change>> {
        let mut removed = Vec::new();
        for shelf in [&mut self.passing, &mut self.lasting] {
            let picked = shelf.by_key.iter().filter(|(place, it)| it.what.key() == Some(place.0) && is_picked(it));
            for change in picked.map(|(_, change)| change.clone()).collect::<Vec<_>>() {
                change.places().for_each(|place| drop(Arc::make_mut(shelf).by_key.remove(&place)));
                removed.push(change);
            }
        }
        removed
    }

    /// The changes under `key` that may bear on a row that began at `began`.
    pub fn bearing_on(&self, key: Key, began: Time) -> impl Iterator<Item = Hit> {
        let lasting = self.lasting.since(key, Time::MIN).filter(|change| change.what.key().is_some());
        self.passing.since(key, began).chain(lasting).map(|change| self.hit(change))
    }

    fn hit(&self, change: &Arc<Change>) -> Hit {
        let release = self.lasting.paired_with(change, change.time()).find(|release| release.releases(change));
        Hit { change: change.clone(), released: release.map_or(Time::NEVER, |release| release.time()) }
    }

    pub fn forget(&mut self, clock: &Clock, rules: &Rules) {
        for (shelf, retention) in
            [(&mut self.passing, rules.change_retention), (&mut self.lasting, rules.hold_retention)]
        {
            let expired = |arrival| clock.is_due(clock.after(arrival, retention));
            if shelf.by_arrival.peek().is_some_and(|Reverse((arrival, _))| expired(*arrival)) {
                Arc::make_mut(shelf).forget(expired);
            }
        }
    }
}

impl Hit {
    /// Takes the release of a hit that the row already has. Returns whether it had it.
    pub fn refresh(&self, known: &mut [Self]) -> bool {
        let same = known.iter_mut().rfind(|known| known.change.digest == self.change.digest);
        same.map(|known| known.released = known.released.min(self.released)).is_some()
    }
}
