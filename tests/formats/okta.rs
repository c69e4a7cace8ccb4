use serde_json::{Value, json};

use crate::support::Source;

const MAPPED: &str = "format = 'okta'\nclients = { Calendar = 'google' }";

fn event(event_type: &str) -> Value {
    json!({"uuid": "e1", "published": "2026-03-02T09:00:00.000Z", "eventType": event_type,
    "outcome": {"result": "SUCCESS"}, "actor": {"id": "admin", "type": "User"},
    "target": [
        {"id": "assignment", "type": "AppUser"},
        {"id": "app", "type": "AppInstance", "alternateId": "Calendar"},
        {"id": "u1", "type": "User", "alternateId": "u1@example.com"},
        {"id": "p1", "type": "PolicyEntity"},
    ]})
}

#[test]
fn each_event_hits_its_target_user() {
    for (event_types, expected) in [
        (
            "user.lifecycle.deactivate user.lifecycle.suspend user.lifecycle.delete.initiated",
            "actor.disabled actor_id=u1",
        ),
        ("user.lifecycle.activate user.lifecycle.reactivate user.lifecycle.unsuspend", "actor.enabled actor_id=u1"),
        ("group.user_membership.remove user.account.privilege.revoke", "role.changed actor_id=u1"),
        ("user.session.clear user.authentication.universal_logout", "authorization.revoked actor_id=u1"),
        ("application.user_membership.remove", "authorization.revoked actor_id=u1 provider=google"),
        (
            "app.oauth2.as.consent.revoke app.oauth2.as.consent.revoke.implicit.user",
            "consent.withdrawn actor_id=u1 provider=google",
        ),
        ("policy.lifecycle.update policy.rule.delete", "policy.changed policy_id=p1"),
        ("app.oauth2.as.consent.revoke.implicit.client group.lifecycle.delete", "finding"),
        ("group.user_membership.add user.session.end user.account.lock app.oauth2.as.token.revoke", "ignored"),
    ] {
        for event_type in event_types.split(' ') {
            assert_eq!(Source::new(MAPPED).json(&event(event_type)).summary(), expected, "{event_type}");
        }
    }
}

#[test]
fn a_failure_is_ignored_and_a_bare_record_is_a_finding() {
    for (member, value, expected) in [
        ("outcome", json!({"result": "FAILURE"}), "ignored"),
        ("outcome", Value::Null, "finding"),
        ("target", Value::Null, "finding"),
        ("eventType", Value::Null, "rejected"),
    ] {
        let mut record = event("user.lifecycle.suspend");
        record[member] = value;
        assert_eq!(Source::new(MAPPED).json(&record).summary(), expected, "{record}");
    }
}

#[test]
fn every_envelope_gives_the_inner_event_and_its_time() {
    let inner = event("user.lifecycle.suspend");
    let hook = json!({"eventType": "com.okta.event_hook", "eventTime": "2026-03-02T09:05:00Z",
        "data": {"events": [event("user.session.start"), inner]}});
    for record in [json!([inner]), json!({"detail-type": "SystemLog", "detail": inner}), hook] {
        let outcome = Source::new("format = 'okta'\nactor = 'email'").json(&record);
        assert_eq!(outcome.only(), json!({"type": "actor.disabled", "actor_id": "u1@example.com"}));
        assert_eq!(outcome.time(), "2026-03-02T09:00:00Z");
    }
}
