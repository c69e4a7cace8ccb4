//! Keycloak's user and admin events, as its REST API and its Kafka listeners give them.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{Changes, NO_CONCERN, User, first, flag, list, text};
use crate::model::EventType::{AuthorizationRevoked, ConsentWithdrawn, RoleChanged};
use crate::model::Field;

pub fn read(event: &Value, changes: &mut Changes) {
    changes.describe(&event["id"], &event["time"], &Value::Null);
    if !text(&event["error"]).is_empty() || text(&event["type"]).ends_with("_ERROR") {
        changes.ignore("an attempt that failed");
    } else if event["operationType"].is_string() {
        admin_event(event, changes);
    } else if event["type"].is_string() && !first([&event["realmId"], &event["userId"], &event["clientId"]]).is_null() {
        user_event(event, changes);
    } else {
        changes.reject("not a Keycloak event: it has no `operationType`, and no `type` with a realm, user or client");
    }
}

fn user_event(event: &Value, changes: &mut Changes) {
    let details = &event["details"];
    let user = named(text(&event["userId"]), details);
    match text(&event["type"]) {
        "DELETE_ACCOUNT" | "USER_DISABLED_BY_PERMANENT_LOCKOUT" => changes.set_enabled(user, false),
        // A client that revokes its own token, as runbound does, is recorded under the same type.
        "REVOKE_GRANT" => match text(&details["revoked_client"]) {
            client if !client.is_empty() && client != text(&event["clientId"]) => {
                changes.for_client(ConsentWithdrawn, user, &[client]);
            }
            _ => changes.ignore("a client revoked one of its own tokens"),
        },
        "LOGOUT" => changes.log_out(user, text(&event["sessionId"])),
        "UPDATE_PASSWORD" | "UPDATE_CREDENTIAL" | "REMOVE_CREDENTIAL" => changes.change_credential(user),
        _ => changes.ignore(NO_CONCERN),
    }
}

fn named<'a>(id: &'a str, by: &'a Value) -> User<'a> {
    User { id, email: text(&by["email"]), username: text(&by["username"]), ..User::default() }
}

/// `authDetails` is the administrator. The affected user is in the path.
fn admin_event(event: &Value, changes: &mut Changes) {
    let segments = text(&event["resourcePath"]).trim_matches('/').split('/');
    let segments: Vec<_> = segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
    let path: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
    let sent = match &event["representation"] {
        Value::String(json) => &serde_json::from_str(json).unwrap_or_default(),
        other => other,
    };
    let resource = text(first([&event["resourceTypeAsString"], &event["resourceType"]]));
    let user =
        |id| named(id, if resource == "USER" && sent["username"].is_string() { sent } else { &event["details"] });

    match (resource, text(&event["operationType"]), path.as_slice()) {
        ("USER", "UPDATE", ["users", _]) if !sent.is_object() => changes.unclear(
            "a user was updated, and without a representation that may be a disabling: \
             turn on `Include representation` in the realm's admin event settings",
        ),
        ("USER", "UPDATE", ["users", id]) => match flag(&sent["enabled"]) {
            Some(is_enabled) => changes.set_enabled(user(id), is_enabled),
            None => changes.ignore("a profile edit"),
        },
        ("USER", "DELETE", ["users", id]) => changes.set_enabled(user(id), false),
        ("USER", "ACTION", ["users", id, "logout"]) => changes.for_user(AuthorizationRevoked, user(id)),
        ("USER", "ACTION", ["users", id, "reset-password"]) => changes.change_credential(user(id)),
        // A client's id may hold slashes.
        ("USER", "ACTION" | "DELETE", ["users", id, "consents", client @ ..]) => {
            changes.for_client(ConsentWithdrawn, user(id), &[&client.join("/")]);
        }
        (_, "DELETE", ["users", id, "role-mappings", ..]) => take_roles_from(user(id), sent, changes),
        // The record lists the group's own roles, and not those that it inherits.
        (_, "DELETE", ["users", id, "groups", _] | ["organizations", _, "members", id]) => {
            changes.for_user(RoleChanged, user(id));
        }
        (_, "DELETE", ["groups", _, "role-mappings", ..]) => take_roles(sent, changes),
        ("GROUP", "DELETE", _) => changes.for_unknown_users("a group was deleted"),
        ("GROUP", "UPDATE", ["groups", _, "children"]) => changes.for_unknown_users("a group was moved"),
        ("REALM_ROLE" | "CLIENT_ROLE", "DELETE", [.., "roles", role, "composites"]) => {
            changes.emit(RoleChanged, &[(Field::role, role)]);
            take_roles(sent, changes);
        }
        ("REALM_ROLE" | "CLIENT_ROLE", "DELETE", [.., "roles", role]) if sent.is_null() => {
            changes.emit(RoleChanged, &[(Field::role, role)]);
        }
        ("REALM_ROLE" | "CLIENT_ROLE", "DELETE", [.., "roles" | "roles-by-id", _] | [.., "composites"]) => {
            take_roles(sent, changes);
        }
        ("CLIENT", "DELETE", ["clients", _]) => changes.for_unknown_users("a client was deleted"),
        ("AUTHORIZATION_POLICY", "UPDATE" | "DELETE", [.., policy]) => changes.for_policy(policy),
        ("USER_SESSION", ..) => changes.ignore("one session ended, which is also how runbound revokes"),
        (_, "UPDATE" | "DELETE", _) if resource.is_empty() || path == [""] && resource != "REALM" => {
            changes.unclear("an admin event lacks its `resourceType` or `resourcePath`");
        }
        _ => changes.ignore(NO_CONCERN),
    }
}

/// Whether the names are all that is lost. A composite role takes others with it.
fn are_plain(roles: &[Value]) -> bool {
    !roles.is_empty() && roles.iter().all(|role| !text(&role["name"]).is_empty() && role["composite"] != true)
}

fn take_roles_from(user: User<'_>, roles: &Value, changes: &mut Changes) {
    if roles.as_array().is_some_and(Vec::is_empty) {
        changes.ignore(NO_CONCERN);
    } else if !are_plain(list(roles)) {
        changes.for_user(RoleChanged, user);
    } else if let Some(actor) = changes.actor(user) {
        for role in list(roles) {
            changes.emit(RoleChanged, &[(Field::actor_id, actor), (Field::role, text(&role["name"]))]);
        }
    }
}

/// Their holders get no events of their own.
fn take_roles(roles: &Value, changes: &mut Changes) {
    for name in list(roles).iter().map(|role| text(&role["name"])).filter(|name| !name.is_empty()) {
        changes.emit(RoleChanged, &[(Field::role, name)]);
    }
    if !are_plain(list(roles)) {
        changes.for_unknown_users("a composite or unnamed role was removed");
    }
}
