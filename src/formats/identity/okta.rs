//! Okta's System Log events: bare, in an event hook's delivery, or from EventBridge.

use serde_json::Value;

use super::{Changes, NO_CONCERN, User, list, text};
use crate::model::EventType::{self, AuthorizationRevoked, ConsentWithdrawn, RoleChanged};

enum Meaning {
    ForUser(EventType),
    ForClient(EventType),
    ForUnknownUsers(&'static str),
    Policy,
    Logout,
    CredentialChange,
}

pub fn read(record: &Value, changes: &mut Changes) {
    match (record["data"]["events"].as_array(), &record["detail"]) {
        (Some(events), _) if events.is_empty() => changes.ignore("empty batch"),
        (Some(events), _) => events.iter().for_each(|event| log_event(event, changes)),
        (None, event @ Value::Object(_)) => log_event(event, changes),
        (None, _) => log_event(record, changes),
    }
}

fn meaning(event_type: &str) -> Option<Meaning> {
    Some(match event_type.split('.').collect::<Vec<_>>()[..] {
        ["user", "lifecycle", "deactivate" | "suspend" | "delete", ..] => Meaning::ForUser(EventType::ActorDisabled),
        ["user", "lifecycle", "activate" | "reactivate" | "unsuspend"] => Meaning::ForUser(EventType::ActorEnabled),
        // What a group gives its members is not in the record, so no role is named.
        ["group", "user_membership", "remove"] | ["user", "account", "privilege", "revoke"] => {
            Meaning::ForUser(RoleChanged)
        }
        ["user", "session", "clear"] | ["user", "authentication", "universal_logout"] => {
            Meaning::ForUser(AuthorizationRevoked)
        }
        ["application", "user_membership", "remove"] => Meaning::ForClient(AuthorizationRevoked),
        ["app", "oauth2", "as", "consent", "revoke", "implicit", "as" | "client" | "scope"]
        | ["app", "oauth2", "admin", "consent", "revoke"] => Meaning::ForUnknownUsers("consent was revoked in bulk"),
        ["app", "oauth2", "as", "consent", "revoke", ..] => Meaning::ForClient(ConsentWithdrawn),
        ["group", "lifecycle", "delete"] | ["group", "privilege", "revoke"] => {
            Meaning::ForUnknownUsers("a group lost access")
        }
        ["policy", "lifecycle" | "rule", "update" | "deactivate" | "delete"] => Meaning::Policy,
        ["user", "session", "end"] => Meaning::Logout,
        ["user", "account", "update_password" | "reset_password"] => Meaning::CredentialChange,
        _ => return None,
    })
}

/// `actor` is who did it. Whom it was done to is among the targets, in no fixed place.
fn log_event(event: &Value, changes: &mut Changes) {
    let Some(event_type) = event["eventType"].as_str() else {
        return changes.reject("not an Okta System Log event: it has no `eventType`");
    };
    let Some(meaning) = meaning(event_type) else { return changes.ignore(NO_CONCERN) };
    match text(&event["outcome"]["result"]) {
        "SUCCESS" => changes.describe(&event["uuid"], &event["published"], &Value::Null),
        "" | "UNKNOWN" => {
            return changes.unclear("an event that may take access away does not say whether it succeeded");
        }
        _ => return changes.ignore("an attempt that failed"),
    }
    let targets =
        |kinds: &'static [&str]| list(&event["target"]).iter().filter(|it| kinds.contains(&text(&it["type"])));
    let mut users: Vec<_> = targets(&["User"]).map(user).collect();
    if users.is_empty() {
        // Only in a logout is the one who acts the one affected.
        users.push(if let Meaning::Logout = meaning { user(&event["actor"]) } else { User::default() });
    }
    let clients = targets(&["AppInstance", "PublicClientApp", "PublicClientAppEntity"]);
    let clients: Vec<_> = clients.flat_map(|it| [text(&it["id"]), text(&it["alternateId"])]).collect();
    let session = text(&event["authenticationContext"]["externalSessionId"]);
    for user in users {
        match meaning {
            Meaning::ForUser(event_type) => changes.for_user(event_type, user),
            Meaning::ForClient(event_type) => changes.for_client(event_type, user, &clients),
            Meaning::Logout => changes.log_out(user, session),
            Meaning::CredentialChange => changes.change_credential(user),
            Meaning::ForUnknownUsers(what) => return changes.for_unknown_users(what),
            Meaning::Policy => {
                return changes
                    .for_policy(targets(&["PolicyEntity", "Policy"]).next().map_or("", |it| text(&it["id"])));
            }
        }
    }
}

fn user(entity: &Value) -> User<'_> {
    let login = Some(text(&entity["alternateId"])).filter(|login| *login != "unknown").unwrap_or_default();
    User { id: text(&entity["id"]), email: login, username: login, ..User::default() }
}
