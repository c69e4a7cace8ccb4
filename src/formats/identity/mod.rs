//! What identity systems record, as changes to a user's authority.

pub mod keycloak;
pub mod okta;
mod scim;
pub mod ssf;
mod tokens;

use serde_json::Value;
pub use tokens::Verifier;

use super::draft::{Draft, Raw};
use super::{Decoded, Finish, each_object, not_json};
use crate::config::{ActorKey, Occasion, SourceSettings};
use crate::model::{EventType, Field, Finding, FindingKind};

const NO_CONCERN: &str = "it takes no access away";

/// The user whom a change affects, never the one who made it. What the record does not give is empty.
#[derive(Clone, Copy, Default)]
struct User<'a> {
    id: &'a str,
    email: &'a str,
    username: &'a str,
    external_id: &'a str,
}

/// Turns what one record means into events.
pub struct Changes<'a, 'f> {
    source: &'a SourceSettings,
    finish: &'a mut Finish<'f>,
    id: String,
    time: String,
    origin: String,
}

pub fn decode(record: &str, source: &SourceSettings, finish: &mut Finish, read: fn(&Value, &mut Changes)) {
    each_object(record, finish, |record, finish| match serde_json::from_str::<Value>(record) {
        // A bridge may have wrapped it in a CloudEvent.
        Ok(json) if json["specversion"].is_string() => read(&json["data"], &mut Changes::new(source, finish)),
        Ok(json) => read(&json, &mut Changes::new(source, finish)),
        Err(error) => finish(Err(not_json(&error, "a JSON object"))),
    });
}

/// Empty unless it is a string.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The members of an array, or else the value itself unless it is null.
fn list(value: &Value) -> &[Value] {
    match value {
        Value::Array(members) => members,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

/// The first that is not null.
fn first<const N: usize>(values: [&Value; N]) -> &Value {
    values.into_iter().find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

/// Some systems write their booleans as strings.
fn flag(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| text(value).to_ascii_lowercase().parse().ok())
}

impl<'a, 'f> Changes<'a, 'f> {
    fn new(source: &'a SourceSettings, finish: &'a mut Finish<'f>) -> Self {
        Self { source, finish, id: String::new(), time: String::new(), origin: String::new() }
    }

    /// The attributes of the events that follow.
    fn describe(&mut self, id: &Value, time: &Value, origin: &Value) {
        [self.id, self.time, self.origin] = [id, time, origin].map(Value::to_string);
    }

    /// An empty value is absent.
    fn emit(&mut self, event_type: EventType, fields: &[(Field, &str)]) {
        let mut draft = Draft::new();
        draft.set(Field::r#type, Raw::Text(event_type.into()));
        for (field, json) in [(Field::id, &self.id), (Field::time, &self.time), (Field::source, &self.origin)] {
            draft.set(field, Raw::Json(json));
        }
        fields.iter().for_each(|(field, value)| draft.set(*field, Raw::Text(value)));
        (self.finish)(Ok(&mut draft));
    }

    fn ignore(&mut self, why: &'static str) {
        (self.finish)(Err(Decoded::ignored(why)));
    }

    fn reject(&mut self, cause: &str) {
        (self.finish)(Err(Decoded::Rejected(cause.to_owned())));
    }

    fn unclear(&mut self, detail: &str) {
        (self.finish)(Err(Decoded::from(Finding::new(FindingKind::UnclearChange, detail))));
    }

    /// Someone may have lost access, and the record does not say who.
    fn for_unknown_users(&mut self, what: &str) {
        match &self.source.policy_id {
            Some(policy) => self.emit(EventType::PolicyChanged, &[(Field::policy_id, policy)]),
            None => self.unclear(&format!("{what}, and the record does not say whom that affects")),
        }
    }

    fn for_policy(&mut self, id: &str) {
        if id.is_empty() || self.source.policy_id.is_some() {
            self.for_unknown_users("a policy changed");
        } else {
            self.emit(EventType::PolicyChanged, &[(Field::policy_id, id)]);
        }
    }

    /// The identifier that the source's `actor` names, or else the one that there is.
    fn actor<'u>(&mut self, user: User<'u>) -> Option<&'u str> {
        let wanted = match self.source.actor {
            Some(ActorKey::Email) => user.email,
            Some(ActorKey::Username) => user.username,
            Some(ActorKey::ExternalId) => user.external_id,
            _ => user.id,
        };
        let found =
            [wanted, user.id, user.email, user.username, user.external_id].into_iter().find(|it| !it.is_empty());
        match (found, self.source.actor) {
            (None, _) => self.unclear("the record is about a user's access, and names no user"),
            (Some(_), Some(key)) if wanted.is_empty() => {
                self.unclear(&format!(
                    "the record lacks the user's {key}, so only runs that give another identifier match"
                ));
            }
            _ => {}
        }
        found
    }

    fn for_user(&mut self, event_type: EventType, user: User<'_>) {
        if let Some(actor) = self.actor(user) {
            self.emit(event_type, &[(Field::actor_id, actor)]);
        }
    }

    fn set_enabled(&mut self, user: User<'_>, is_enabled: bool) {
        self.for_user(if is_enabled { EventType::ActorEnabled } else { EventType::ActorDisabled }, user);
    }

    /// For the providers that the client stands for under any of its names, and for all if the settings do not say.
    fn for_client(&mut self, event_type: EventType, user: User<'_>, names: &[&str]) {
        let Some(providers) = names.iter().find_map(|name| self.source.clients.get(*name)) else {
            return self.for_user(event_type, user);
        };
        if providers.names().is_empty() {
            self.ignore("the settings give its client no provider");
        } else if let Some(actor) = self.actor(user) {
            for provider in providers.names() {
                self.emit(event_type, &[(Field::actor_id, actor), (Field::provider, provider)]);
            }
        }
    }

    /// A named session is an `authorization_ref`, and ends only the runs that rest on it.
    fn end_sessions(&mut self, user: User<'_>, session: &str) {
        if session.is_empty() {
            self.for_user(EventType::AuthorizationRevoked, user);
        } else {
            self.emit(EventType::AuthorizationRevoked, &[(Field::authorization_ref, session)]);
        }
    }

    fn log_out(&mut self, user: User<'_>, session: &str) {
        if self.source.revoke_on.contains(&Occasion::Logout) {
            self.end_sessions(user, session);
        } else {
            self.ignore("an ordinary logout");
        }
    }

    fn change_credential(&mut self, user: User<'_>) {
        if self.source.revoke_on.contains(&Occasion::CredentialChange) {
            self.for_user(EventType::AuthorizationRevoked, user);
        } else {
            self.ignore("an ordinary change of password or authenticator");
        }
    }
}
