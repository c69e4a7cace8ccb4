//! Every event that runbound reads. These tables drive the decoder, the journal format and the schemas.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::{Amount, Field, FieldReader, FieldValue, Note, Seconds, Shape, Text, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: Option<Text>,
    pub source: Option<Text>,
    /// Absent means its arrival.
    pub time: Option<Time>,
    /// Only then can it be a run's sign of life.
    pub from_orchestrator: bool,
    pub caller: Option<Box<Caller>>,
    pub body: Body,
}

/// Who sent an event over HTTP.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    /// The name of the bearer token.
    pub name: Text,
    /// Pairs a gate decision with the call that waits for it.
    pub ticket: Option<u64>,
}

/// What a source is trusted to say.
#[derive(Clone, Copy, Debug, PartialEq, Display, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Orchestrator,
    Identity,
    Broker,
}

pub struct FieldSpec {
    pub field: Field,
    pub shape: Shape,
    pub required: bool,
}

macro_rules! payloads {
    ($($name:ident { $($required:ident: $required_type:ty),* ; $($optional:ident: $optional_type:ty),* })*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub struct $name {
            $(pub $required: $required_type,)*
            $(pub $optional: Option<$optional_type>,)*
        }

        impl $name {
            const FIELDS: &[FieldSpec] = &[
                $(FieldSpec { field: Field::$required, shape: <$required_type>::SHAPE, required: true },)*
                $(FieldSpec { field: Field::$optional, shape: <$optional_type>::SHAPE, required: false },)*
            ];

            fn read<R: FieldReader>(from: &mut R) -> Result<Self, R::Error> {
                Ok(Self {
                    $($required: from.required(Field::$required)?,)*
                    $($optional: from.optional(Field::$optional)?,)*
                })
            }
        }
    )*};
}

// Required fields stand before the semicolon. Their order is the journal's format.
payloads! {
    RunStarted {
        run_id: Text;
        attempt: u32, actor_id: Text, actor_aliases: Vec<Text>, agent_id: Text, purpose: Text,
        allowed_actions: Vec<Text>, resource_scope: Vec<Text>, authorization_ref: Text, roles: Vec<Text>,
        policy_id: Text, policy_version: Text, task_expires_at: Time, authorization_expires_at: Time,
        heartbeat_timeout_seconds: Seconds, parent_run_id: Text, detached: bool, max_grants: u32, max_cost: Amount
    }
    RunNotice { run_id: Text; attempt: u32, reason: Note }
    RunResumed { run_id: Text; attempt: u32, approved_by: Text, allowed_actions: Vec<Text> }
    RunReauthorized {
        run_id: Text;
        attempt: u32, approved_by: Text, authorization_ref: Text, authorization_expires_at: Time, task_expires_at: Time,
        roles: Vec<Text>, policy_version: Text, allowed_actions: Vec<Text>, resource_scope: Vec<Text>
    }
    ActorNotice { actor_id: Text; }
    RoleChanged { ; actor_id: Text, role: Text }
    ConsentWithdrawn { actor_id: Text; provider: Text }
    AuthorizationRevoked { ; authorization_ref: Text, actor_id: Text, provider: Text }
    PolicyChanged { policy_id: Text; policy_version: Text }
    IncidentOpened { incident_id: Text; provider: Text, actor_id: Text }
    IncidentClosed { incident_id: Text; }
    GrantIssued {
        run_id: Text, grant_id: Text, provider: Text;
        credential_ref: Text, attempt: u32, actor_id: Text, authorization_ref: Text, action: Text, resource: Text,
        expires_at: Time, continues: Text, reason: Note, family: Text, request_id: Text
    }
    GrantUsed { run_id: Text, grant_id: Text; action: Text, family_version: u32 }
    GrantRevoked { ; run_id: Text, grant_id: Text, family: Text, credential_ref: Text }
    RevocationFailed { ; run_id: Text, grant_id: Text, family: Text, credential_ref: Text, error: Note, permanent: bool }
    AccessRequested {
        run_id: Text, request_id: Text, provider: Text;
        attempt: u32, worker_id: Text, actor_id: Text, purpose: Text, action: Text, resource: Text, continues: Text,
        reason: Note, cost: Amount, family: Text, family_version: u32
    }
    RenewalFailed { run_id: Text, provider: Text, permanent: bool; error: Note, family: Text, request_id: Text }
    FamilyRegistered {
        family: Text, provider: Text, credential_ref: Text, standing: bool;
        run_id: Text, actor_id: Text, rotates: bool
    }
    FamilyRotated { family: Text, request_id: Text, credential_ref: Text; }
    ActionNotice { run_id: Text, action_id: Text; }
}

macro_rules! stored {
    ($payload:ty) => {
        $payload
    };
    ($payload:ty, $stored:ty) => {
        $stored
    };
}

macro_rules! events {
    ($($wire:literal => $name:ident($payload:ty $(as $stored:ty)?), $role:expr;)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum Body {
            $($name(stored!($payload $(, $stored)?)),)*
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[derive(Display, EnumString, IntoStaticStr, VariantArray)]
        pub enum EventType {
            $(#[serde(rename = $wire)] #[strum(serialize = $wire)] $name,)*
        }

        impl EventType {
            /// The role that its source needs. `None` if it can only narrow access or add a credential to track.
            pub fn role(self) -> Option<Role> {
                use Role::*;
                match self { $(Self::$name => $role,)* }
            }

            pub fn fields(self) -> &'static [FieldSpec] {
                match self { $(Self::$name => <$payload>::FIELDS,)* }
            }

            pub fn read<R: FieldReader>(self, from: &mut R) -> Result<Body, R::Error> {
                match self { $(Self::$name => <$payload>::read(from).map(|payload| Body::$name(payload.into())),)* }
            }

            /// Reads back exactly what [`Body::serialize_fields`] wrote.
            pub fn deserialize_fields<'de, D: serde::Deserializer<'de>>(self, from: D) -> Result<Body, D::Error> {
                match self { $(Self::$name => Deserialize::deserialize(from).map(Body::$name),)* }
            }
        }

        impl Body {
            pub fn event_type(&self) -> EventType {
                match self { $(Self::$name(_) => EventType::$name,)* }
            }

            /// Writes the fields alone, as a CloudEvent's `data`.
            pub fn serialize_fields<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                match self { $(Self::$name(payload) => payload.serialize(to),)* }
            }
        }
    };
}

// New types go last: the position is the journal's tag. Large payloads are boxed, since every event is moved often.
events! {
    "run.started" => RunStarted(RunStarted as Box<RunStarted>), Some(Orchestrator);
    "run.heartbeat" => RunHeartbeat(RunNotice), Some(Orchestrator);
    "run.waiting" => RunWaiting(RunNotice), None;
    "run.cancelling" => RunCancelling(RunNotice), None;
    "run.resumed" => RunResumed(RunResumed), Some(Orchestrator);
    "run.reauthorized" => RunReauthorized(RunReauthorized as Box<RunReauthorized>), Some(Orchestrator);
    "run.completed" => RunCompleted(RunNotice), None;
    "run.failed" => RunFailed(RunNotice), None;
    "run.cancelled" => RunCancelled(RunNotice), None;
    "run.abandoned" => RunAbandoned(RunNotice), None;
    "actor.disabled" => ActorDisabled(ActorNotice), None;
    "actor.enabled" => ActorEnabled(ActorNotice), Some(Identity);
    "role.changed" => RoleChanged(RoleChanged), None;
    "consent.withdrawn" => ConsentWithdrawn(ConsentWithdrawn), None;
    "authorization.revoked" => AuthorizationRevoked(AuthorizationRevoked), None;
    "policy.changed" => PolicyChanged(PolicyChanged), None;
    "incident.opened" => IncidentOpened(IncidentOpened), None;
    "incident.closed" => IncidentClosed(IncidentClosed), Some(Identity);
    "grant.issued" => GrantIssued(GrantIssued as Box<GrantIssued>), None;
    "grant.used" => GrantUsed(GrantUsed), Some(Broker);
    "grant.revoked" => GrantRevoked(GrantRevoked), Some(Broker);
    "grant.revocation_failed" => RevocationFailed(RevocationFailed as Box<RevocationFailed>), Some(Broker);
    "access.requested" => AccessRequested(AccessRequested as Box<AccessRequested>), Some(Broker);
    "renewal.failed" => RenewalFailed(RenewalFailed as Box<RenewalFailed>), Some(Broker);
    "family.registered" => FamilyRegistered(FamilyRegistered as Box<FamilyRegistered>), Some(Broker);
    "family.rotated" => FamilyRotated(FamilyRotated), Some(Broker);
    "action.started" => ActionStarted(ActionNotice), Some(Broker);
    "action.confirmed" => ActionConfirmed(ActionNotice), Some(Broker);
}

impl EventType {
    /// Sets of optional fields, one of which must be there in full.
    pub fn alternatives(self) -> &'static [&'static [Field]] {
        use Field::*;
        match self {
            Self::RoleChanged => &[&[actor_id], &[role]],
            Self::AuthorizationRevoked => &[&[authorization_ref], &[actor_id]],
            Self::IncidentOpened => &[&[provider], &[actor_id]],
            Self::GrantIssued => &[&[credential_ref], &[family]],
            Self::GrantRevoked | Self::RevocationFailed => &[&[run_id, grant_id], &[family]],
            _ => &[],
        }
    }
}

/// Whom an event is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject<'a> {
    Run(&'a Text),
    Family(&'a Text),
    /// An identity event names no run, so it goes to every shard.
    Anyone,
}

impl Body {
    pub fn subject(&self) -> Subject<'_> {
        match self {
            Self::RunHeartbeat(RunNotice { run_id, .. })
            | Self::RunWaiting(RunNotice { run_id, .. })
            | Self::RunCancelling(RunNotice { run_id, .. })
            | Self::RunCompleted(RunNotice { run_id, .. })
            | Self::RunFailed(RunNotice { run_id, .. })
            | Self::RunCancelled(RunNotice { run_id, .. })
            | Self::RunAbandoned(RunNotice { run_id, .. })
            | Self::RunResumed(RunResumed { run_id, .. })
            | Self::GrantUsed(GrantUsed { run_id, .. })
            | Self::GrantRevoked(GrantRevoked { run_id: Some(run_id), grant_id: Some(_), .. })
            | Self::ActionStarted(ActionNotice { run_id, .. })
            | Self::ActionConfirmed(ActionNotice { run_id, .. }) => Subject::Run(run_id),
            Self::RunStarted(event) => Subject::Run(&event.run_id),
            Self::RunReauthorized(event) => Subject::Run(&event.run_id),
            Self::GrantIssued(event) => Subject::Run(&event.run_id),
            Self::AccessRequested(event) => Subject::Run(&event.run_id),
            Self::RenewalFailed(event) => Subject::Run(&event.run_id),
            Self::GrantRevoked(GrantRevoked { family: Some(family), .. })
            | Self::FamilyRotated(FamilyRotated { family, .. }) => Subject::Family(family),
            Self::FamilyRegistered(event) => Subject::Family(&event.family),
            Self::RevocationFailed(event) => match &**event {
                RevocationFailed { run_id: Some(run_id), grant_id: Some(_), .. } => Subject::Run(run_id),
                RevocationFailed { family, .. } => family.as_ref().map_or(Subject::Anyone, Subject::Family),
            },
            _ => Subject::Anyone,
        }
    }
}
