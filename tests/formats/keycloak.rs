use serde_json::{Value, json};

use crate::support::Source;

const MAPPED: &str = "format = 'keycloak'\nclients = { calendar = 'google', 'https://a/b' = ['x', 'y'], wiki = [] }";

/// `what` is the resource type, the operation and the path.
fn admin(what: &str, representation: Value) -> Value {
    let [resource, operation, path] = what.split(' ').collect::<Vec<_>>()[..] else { panic!("{what}") };
    json!({"id": "e1", "time": 1_772_442_000_250_u64, "realmId": "r", "authDetails": {"userId": "admin"},
        "resourceType": resource, "operationType": operation, "resourcePath": path,
        "representation": (!representation.is_null()).then(|| representation.to_string())})
}

fn user(name: &str, client: &str, details: Value) -> Value {
    json!({"type": name, "realmId": "r", "userId": "u1", "clientId": client, "sessionId": "s1", "details": details})
}

#[test]
fn admin_events_hit_the_user_in_the_path() {
    let (plain, composite) =
        (json!([{"name": "a"}, {"name": "b", "composite": false}]), json!([{"name": "a", "composite": true}]));
    let none = Value::Null;
    for (what, representation, expected) in [
        ("USER UPDATE users/u1", &json!({"enabled": false}), "actor.disabled actor_id=u1"),
        ("USER UPDATE users/u1", &json!({"enabled": true, "lastName": "x"}), "actor.enabled actor_id=u1"),
        ("USER UPDATE users/u1", &json!({"lastName": "x"}), "ignored"),
        ("USER UPDATE users/u1", &none, "finding"),
        ("USER DELETE users/f%3Aldap%3A7", &none, "actor.disabled actor_id=f:ldap:7"),
        ("USER DELETE users/u1/federated-identity/github", &none, "ignored"),
        ("USER_LOGIN_FAILURE DELETE users/u1", &none, "ignored"),
        ("USER ACTION users/u1/logout", &none, "authorization.revoked actor_id=u1"),
        ("USER ACTION users/u1/reset-password", &none, "ignored"),
        ("USER ACTION users/u1/consents/calendar", &none, "consent.withdrawn actor_id=u1 provider=google"),
        ("USER ACTION users/u1/consents/unmapped", &none, "consent.withdrawn actor_id=u1"),
        ("USER ACTION users/u1/consents/wiki", &none, "ignored"),
        (
            "USER ACTION users/u1/consents/https://a/b",
            &none,
            "consent.withdrawn actor_id=u1 provider=x; consent.withdrawn actor_id=u1 provider=y",
        ),
        ("REALM_ROLE_MAPPING CREATE users/u1/role-mappings/realm", &plain, "ignored"),
        (
            "REALM_ROLE_MAPPING DELETE users/u1/role-mappings/realm",
            &plain,
            "role.changed actor_id=u1 role=a; role.changed actor_id=u1 role=b",
        ),
        ("REALM_ROLE_MAPPING DELETE users/u1/role-mappings/realm", &composite, "role.changed actor_id=u1"),
        ("CLIENT_ROLE_MAPPING DELETE users/u1/role-mappings/clients/c", &none, "role.changed actor_id=u1"),
        ("GROUP_MEMBERSHIP CREATE users/u1/groups/g", &none, "ignored"),
        ("GROUP_MEMBERSHIP DELETE users/u1/groups/g", &json!({"realmRoles": ["a"]}), "role.changed actor_id=u1"),
        ("REALM_ROLE_MAPPING DELETE groups/g/role-mappings/realm", &plain, "role.changed role=a; role.changed role=b"),
        ("REALM_ROLE_MAPPING DELETE groups/g/role-mappings/realm", &composite, "role.changed role=a; finding"),
        ("CLIENT_ROLE DELETE clients/c/roles/read%20only", &none, "role.changed role=read only"),
        (
            "REALM_ROLE DELETE roles/top/composites",
            &json!([{"name": "a"}]),
            "role.changed role=top; role.changed role=a",
        ),
        ("REALM_ROLE DELETE roles-by-id/7", &json!({"name": "a"}), "role.changed role=a"),
        ("REALM_ROLE DELETE roles-by-id/7", &none, "finding"),
        ("GROUP DELETE groups/g", &none, "finding"),
        ("AUTHORIZATION_POLICY UPDATE clients/c/authz/resource-server/policy/p1", &none, "policy.changed policy_id=p1"),
        ("USER_SESSION DELETE sessions/s1", &none, "ignored"),
        ("USER DELETE ", &none, "finding"),
    ] {
        assert_eq!(Source::new(MAPPED).json(&admin(what, representation.clone())).summary(), expected, "{what}");
    }
}

#[test]
fn a_withdrawal_is_told_from_the_echo_of_a_revocation() {
    for (event, expected) in [
        (
            user("REVOKE_GRANT", "account", json!({"revoked_client": "calendar"})),
            "consent.withdrawn actor_id=u1 provider=google",
        ),
        (user("REVOKE_GRANT", "calendar", json!({"revoked_client": "calendar"})), "ignored"),
        (user("REVOKE_GRANT", "calendar", json!({"token_id": "t"})), "ignored"),
        (user("LOGOUT", "portal", json!({})), "ignored"),
        (user("DELETE_ACCOUNT", "account", Value::Null), "actor.disabled actor_id=u1"),
        (user("DELETE_ACCOUNT_ERROR", "account", Value::Null), "ignored"),
        (user("USER_DISABLED_BY_PERMANENT_LOCKOUT", "", Value::Null), "actor.disabled actor_id=u1"),
        (json!({"type": "DELETE_ACCOUNT", "realmId": "r"}), "finding"),
        (json!({"type": "run.completed", "run_id": "r1"}), "rejected"),
    ] {
        assert_eq!(Source::new(MAPPED).json(&event).summary(), expected, "{event}");
    }
}

#[test]
fn an_event_keeps_its_id_and_time_bare_listed_or_wrapped() {
    let mut event = admin("USER DELETE users/u1", Value::Null);
    for record in [event.clone(), json!([event]), json!({"specversion": "1.0", "data": event})] {
        let outcome = Source::new(MAPPED).json(&record);
        assert_eq!((outcome.events[0].id.as_deref(), &*outcome.time()), (Some("e1"), "2026-03-02T09:00:00.25Z"));
    }
    event["error"] = "forbidden".into();
    Source::new(MAPPED).json(&event).assert_ignored("failed");
}

#[test]
fn settings_choose_the_actor_the_policy_and_what_else_revokes() {
    let mut source = Source::new("format = 'keycloak'\nactor = 'email'\npolicy_id = 'realm'\nrevoke_on = ['logout']");
    for (event, expected) in [
        (
            admin("USER UPDATE users/u1", json!({"enabled": false, "username": "n", "email": "e@x"})),
            "actor.disabled actor_id=e@x",
        ),
        (admin("USER UPDATE users/u1", json!({"enabled": false})), "actor.disabled actor_id=u1; finding"),
        (admin("GROUP DELETE groups/g", Value::Null), "policy.changed policy_id=realm"),
        (user("LOGOUT", "portal", json!({})), "authorization.revoked authorization_ref=s1"),
    ] {
        assert_eq!(source.json(&event).summary(), expected);
    }
}
