//! A run's terms, and what they were at a given time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attempts::Step;
use super::run::Run;
use crate::model::{Amount, RunReauthorized, RunResumed, Text, Time, shared};

/// From the `run.started` of the lowest attempt known. Later attempts inherit them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub attempt: u32,
    pub actor_id: Option<Text>,
    pub authorization_ref: Option<Text>,
    pub authorization_expires_at: Time,
    #[serde(deserialize_with = "shared")]
    pub shared: Arc<SharedTerms>,
}

/// The terms that runs of one agent tend to have in common.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SharedTerms {
    pub agent_id: Option<Text>,
    pub purpose: Option<Text>,
    pub allowed_actions: Option<Vec<Text>>,
    pub resource_scope: Option<Vec<Text>>,
    pub roles: Option<Vec<Text>>,
    pub policy_id: Option<Text>,
    pub policy_version: Option<Text>,
    pub max_grants: Option<u32>,
    pub max_cost: Option<Amount>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Steps {
    /// In order of `time`.
    pub amendments: Vec<Amendment>,
    /// In order of `time`.
    pub waits: Vec<Step>,
    /// In order of arrival.
    pub cancellations: Vec<Step>,
}

impl Steps {
    pub fn len(&self) -> usize {
        self.amendments.len() + self.waits.len() + self.cancellations.len()
    }
}

/// A `run.resumed` or a `run.reauthorized`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Amendment {
    pub time: Time,
    pub arrival: Time,
    pub attempt: Option<u32>,
    pub reauthorizes: bool,
    pub approved_by: Option<Text>,
    pub authorization_ref: Option<Text>,
    pub authorization_expires_at: Option<Time>,
    pub task_expires_at: Option<Time>,
    pub roles: Option<Vec<Text>>,
    pub policy_version: Option<Text>,
    pub allowed_actions: Option<Vec<Text>>,
    pub resource_scope: Option<Vec<Text>>,
}

impl Amendment {
    pub fn resumed(event: RunResumed, time: Time, arrival: Time) -> Self {
        Self {
            time,
            arrival,
            attempt: event.attempt,
            reauthorizes: false,
            approved_by: event.approved_by,
            authorization_ref: None,
            authorization_expires_at: None,
            task_expires_at: None,
            roles: None,
            policy_version: None,
            allowed_actions: event.allowed_actions,
            resource_scope: None,
        }
    }

    pub fn reauthorized(event: RunReauthorized, time: Time, arrival: Time) -> Self {
        Self {
            time,
            arrival,
            attempt: event.attempt,
            reauthorizes: true,
            approved_by: event.approved_by,
            authorization_ref: event.authorization_ref,
            authorization_expires_at: event.authorization_expires_at,
            task_expires_at: event.task_expires_at,
            roles: event.roles,
            policy_version: event.policy_version,
            allowed_actions: event.allowed_actions,
            resource_scope: event.resource_scope,
        }
    }
}

/// An entry matches exactly, or as a prefix if it ends in `*`.
pub fn permits(list: &[Text], name: &str) -> bool {
    list.iter().any(|entry| entry.strip_suffix('*').map_or(entry == name, |prefix| name.starts_with(prefix)))
}

macro_rules! amendable_terms {
    ($($name:ident -> $type:ty = $term:ident;)*) => {$(
        pub fn $name(&self, time: Time) -> Option<&$type> {
            let amended = self.amendments_until(time).iter().rev().find_map(|amendment| amendment.$term.as_deref());
            amended.or_else(|| self.shared_terms()?.$term.as_deref())
        }
    )*};
}

impl Run {
    amendable_terms! {
        actions_at -> [Text] = allowed_actions;
        resources_at -> [Text] = resource_scope;
        roles_at -> [Text] = roles;
        policy_version_at -> str = policy_version;
    }

    pub fn shared_terms(&self) -> Option<&SharedTerms> {
        self.terms.as_ref().map(|terms| &*terms.shared)
    }

    pub fn actor_id(&self) -> Option<&Text> {
        self.terms.as_ref()?.actor_id.as_ref()
    }

    pub fn amendments(&self) -> &[Amendment] {
        self.steps.as_ref().map_or(&[], |steps| &steps.amendments)
    }

    pub fn amendments_until(&self, time: Time) -> &[Amendment] {
        let amendments = self.amendments();
        &amendments[..amendments.partition_point(|amendment| amendment.time <= time)]
    }

    pub fn amendments_after(&self, time: Time) -> &[Amendment] {
        &self.amendments()[self.amendments_until(time).len()..]
    }

    /// The first reauthorization later than `time`, else [`Time::NEVER`].
    pub fn reauthorized_after(&self, time: Time) -> Time {
        self.amendments_after(time)
            .iter()
            .find(|amendment| amendment.reauthorizes)
            .map_or(Time::NEVER, |found| found.time)
    }

    pub fn last_reauthorized(&self) -> Time {
        self.amendments().iter().rfind(|amendment| amendment.reauthorizes).map_or(Time::MIN, |found| found.time)
    }

    /// Each `authorization_ref` that the run has rested on, with the time from which it did.
    pub fn authorizations(&self) -> impl Iterator<Item = (Time, &Text)> {
        let first = self.terms.as_ref().and_then(|terms| terms.authorization_ref.as_ref());
        let later = self.amendments().iter().filter_map(|each| Some((each.time, each.authorization_ref.as_ref()?)));
        first.map(|reference| (Time::MIN, reference)).into_iter().chain(later)
    }

    pub fn authorization_expires_at(&self) -> Time {
        let amended = self.amendments().iter().rev().find_map(|amendment| amendment.authorization_expires_at);
        amended.or(self.terms.as_ref().map(|terms| terms.authorization_expires_at)).unwrap_or(Time::NEVER)
    }

    pub fn amend(&mut self, amendment: Amendment) {
        let earlier = self.amendments_until(amendment.time);
        let mut simultaneous = earlier.iter().rev().take_while(|known| known.time == amendment.time);
        if !simultaneous.any(|known| Amendment { arrival: amendment.arrival, ..known.clone() } == amendment) {
            let place = earlier.len();
            self.steps.get_or_insert_default().amendments.insert(place, amendment);
        }
    }
}
