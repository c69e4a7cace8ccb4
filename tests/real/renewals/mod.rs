//! What goes wrong when a task outlives its token, judged at the destination.

mod task;

use std::sync::Barrier;
use std::thread;

use runbound::model::{Span, Time};
use serde_json::{Value, json};

use self::task::{RUN, Task};
use crate::support::{Api, GRANTS, event, eventually, request};

#[test]
fn the_token_expires_before_a_permitted_read() {
    let task = Task::with_brief_tokens();
    task.await_refusal(&task.first_tokens);
    assert!(!task.call(&task.first_tokens, "read"));
    assert!(task.call(&task.renew("read").unwrap(), "read"));
    task.finish(&["read"]);
}

#[test]
fn the_token_expires_during_a_call() {
    let task = Task::with_brief_tokens();
    let tokens = task.renew("read").unwrap();
    assert!(task.call(&tokens, "read page 1"));
    task.await_refusal(&tokens);
    assert!(!task.call(&tokens, "read page 2"));
    assert!(task.call(&task.renew("read").unwrap(), "read page 2"));
    task.finish(&["read page 1", "read page 2"]);
}

#[test]
fn authorization_is_revoked_while_the_task_waits() {
    let task = Task::new(json!({"authorization_ref": "consent-1"}), "");
    assert!(task.call(&task.first_tokens, "read"));
    task.publish("run.waiting", json!({}));
    task.api.publish(json!({"type": "authorization.revoked", "authorization_ref": "consent-1"}));
    task.publish("run.resumed", json!({"approved_by": "user-2"}));
    assert_eq!(task.renew("write").unwrap_err(), "access_revoked");
    task.await_refusal(&task.first_tokens);
    assert!(!task.call(&task.first_tokens, "write"));
    task.finish(&["read"]);
}

#[test]
fn the_user_changes_role_before_the_write() {
    let task = Task::new(json!({"roles": ["sales"]}), "");
    assert!(task.call(&task.first_tokens, "read"));
    task.api.publish(json!({"type": "role.changed", "actor_id": "user-1", "role": "sales"}));
    assert_eq!(task.renew("write").unwrap_err(), "reauthorization_required");
    assert_eq!(task.await_reauthorization_request(), "role_changed");
    task.await_refusal(&task.first_tokens);
    assert!(!task.call(&task.first_tokens, "write"));
    task.finish(&["read"]);
}

#[test]
fn two_workers_renew_at_once() {
    let task = Task::new(json!({}), "");
    let tokens = race(&task, 1, &[task.api.clone(), task.api.clone()]);
    assert!(task.call(&tokens, "write"));
    let late = task.ask("loser", json!({"family_version": 1}));
    assert_eq!((&late["reason"], &late["family_version"]), (&json!("stale_version"), &json!(2)));
    task.finish(&["write"]);
}

#[test]
fn a_worker_loses_the_reply_after_a_rotation() {
    let task = Task::new(json!({}), "permit_ttl = '3s'");
    let permit = task.ask("lost", json!({"family_version": 1}));
    let lost = task.refresh(&permit["credential_ref"]).unwrap();
    eventually("the permit to lapse", || (task.renew("write").unwrap_err() == "rotation_unknown").then_some(()));
    assert_eq!(task.await_reauthorization_request(), "rotation_unknown");
    assert_eq!(task.refreshes(), 1, "the spent token was tried again");

    task.connect();
    assert!(task.call(&task.renew("write").unwrap(), "write"));
    assert!(task.accepts(&lost));
    task.finish(&["write"]);
}

#[test]
fn a_cache_serves_an_old_reference() {
    let task = Task::new(json!({}), "");
    let current = task.renew("read").unwrap();
    let cached = task.ask("cached", json!({"family_version": 1}));
    assert_eq!((&cached["reason"], &cached["retryable"]), (&json!("stale_version"), &json!(true)));
    assert_eq!(task.stored(&cached["credential_ref"]), current);
    assert!(task.call(&task.renew("write").unwrap(), "write"));
    assert_eq!(task.refreshes(), 2);
    task.finish(&["write"]);
}

#[test]
fn a_used_refresh_token_reappears() {
    let task = Task::new(json!({}), "");
    let spent = task.ask("first", json!({"family_version": 1}));
    let tokens = task.rotate(&spent).unwrap();
    assert_eq!(task.ask("again", json!({"family_version": 1}))["reason"], "stale_version");
    assert!(task.call(&tokens, "read"));

    // Someone who does not ask the gate presents it, and Keycloak ends the whole line.
    assert_eq!(task.refresh(&spent["credential_ref"]).unwrap_err(), "invalid_grant");
    assert!(!task.call(&tokens, "write"));
    assert_eq!(task.renew("write").unwrap_err(), "invalid_grant");
    assert_eq!(task.renew("write").unwrap_err(), "reauthorization_required");
    assert_eq!(task.await_reauthorization_request(), "renewal_failed");
    task.finish(&["read"]);
}

#[test]
fn the_scope_asked_for_is_wider_than_the_original() {
    let task = Task::new(json!({"allowed_actions": ["read", "write"]}), "");
    task.publish(
        "grant.issued",
        json!({"grant_id": "g1", "provider": "crm", "family": "connection", "action": "read"}),
    );
    let renewal = |action| json!({"family_version": 1, "continues": "g1", "reason": "slow", "action": action});
    assert_eq!(task.ask("wider", renewal("write"))["reason"], "scope_widened");
    assert_eq!(task.ask("widest", renewal("delete"))["reason"], "action_not_allowed");
    assert_eq!(task.refreshes(), 0);

    let (reference, unasked) = task.log_in();
    task.publish(
        "grant.issued",
        json!({"grant_id": "g2", "provider": "crm", "credential_ref": reference, "action": "delete"}),
    );
    task.await_refusal(&unasked);
    assert!(!task.call(&unasked, "delete"));
    assert!(task.call(&task.rotate(&task.ask("same", renewal("read"))).unwrap(), "read"));
    task.finish(&["read"]);
}

#[test]
fn the_task_expires_before_its_approval() {
    let task = Task::new(json!({}), "");
    assert!(task.call(&task.first_tokens, "read"));
    task.publish("run.reauthorized", json!({"task_expires_at": Time::now() + Span::seconds(1)}));
    task.publish("run.waiting", json!({}));
    eventually("the deadline", || (task.renew("write").unwrap_err() == "task_expired").then_some(()));
    task.publish("run.resumed", json!({"approved_by": "user-2"}));
    assert_eq!(task.renew("write").unwrap_err(), "task_expired");
    task.await_refusal(&task.first_tokens);
    assert!(!task.call(&task.first_tokens, "write"));
    task.finish(&["read"]);
}

#[test]
fn cancellation_arrives_during_a_renewal() {
    let task = Task::new(json!({}), "");
    assert!(task.call(&task.first_tokens, "read"));
    let permit = task.ask("renewal", json!({"family_version": 1}));
    let fresh = task.refresh(&permit["credential_ref"]).unwrap();
    task.publish("run.cancelled", json!({}));
    task.report_rotation(&permit, &fresh);
    task.await_refusal(&fresh);
    assert!(!task.call(&fresh, "write"));
    task.finish(&["read"]);
}

#[test]
fn the_connection_is_removed_at_the_source() {
    let task = Task::new(json!({}), "");
    assert!(task.call(&task.first_tokens, "read"));
    task.remove_connection();
    assert_eq!(task.renew("write").unwrap_err(), "invalid_grant");
    assert_eq!(task.await_reauthorization_request(), "renewal_failed");
    assert_eq!(task.renew("write").unwrap_err(), "reauthorization_required");
    assert!(!task.call(&task.first_tokens, "write"));
    task.finish(&["read"]);
}

#[test]
fn an_external_call_succeeds_but_its_confirmation_is_lost() {
    let task = Task::new(json!({}), "");
    let tokens = task.renew("write").unwrap();
    task.publish("action.started", json!({"action_id": "send-invoice"}));
    assert!(task.call(&tokens, "write"));
    task.publish("run.failed", json!({}));

    assert_eq!(task.renew("write").unwrap_err(), "run_ended");
    assert!(task.await_finding("action_unconfirmed")["detail"].as_str().unwrap().contains("send-invoice"));
    task.await_refusal(&tokens);
    assert!(!task.call(&tokens, "write"));
    task.finish(&["write"]);
}

#[test]
fn an_ended_task_asks_for_a_credential() {
    let task = Task::new(json!({}), "");
    assert!(task.call(&task.first_tokens, "read"));
    task.publish("run.completed", json!({}));
    assert_eq!(task.renew("read").unwrap_err(), "run_ended");
    assert_eq!(task.refreshes(), 0);

    let (reference, unasked) = task.log_in();
    task.publish("grant.issued", json!({"grant_id": "late", "provider": "crm", "credential_ref": reference}));
    task.await_refusal(&unasked);
    assert!(!task.call(&unasked, "write"));
    task.finish(&["read"]);
}

#[test]
fn an_error_path_is_handed_an_authorization_header_to_log() {
    let task = Task::new(json!({}), "");
    let token = task.first_tokens["access_token"].as_str().unwrap();
    let header = format!("Authorization: Bearer {token}");
    let failed = event(
        "renewal.failed",
        RUN,
        json!({"provider": "crm", "permanent": false, "error": format!("502 for {header}")}),
    );
    task.api.publish(failed.clone());
    task.deployment.send(
        GRANTS,
        [failed, json!(header), json!({"type": header}), json!({"type": "run.failed", "run_id": [header]})],
    );

    let answers: [(u16, Value); 4] = [
        Api { token: token.into(), ..task.api.clone() }.get("/v1/runs"),
        task.api.post("/v1/access", &request(RUN, "q", json!({"cost": header}))),
        task.api.post("/access/v1/evaluation", &json!({"subject": header})),
        task.api.get(&format!("/v1/runs?state={token}")),
    ];
    for (status, problem) in answers {
        assert!((400..500).contains(&status) && !problem.to_string().contains(token), "{status}");
    }
    task.await_finding("secret_in_event");
    task.deployment.tail("rejected").await_of("record.rejected", 2);
    assert!(task.call(&task.first_tokens, "read"));
    task.finish(&["read"]);
}

/// Each worker asks to refresh this version, and does if it may. Returns the new tokens.
fn race(task: &Task, version: usize, workers: &[Api]) -> Value {
    let start = Barrier::new(workers.len());
    let work = |(worker, api): (usize, &Api)| {
        start.wait();
        let decision = task.ask_through(api, &format!("{version}-{worker}"), json!({"family_version": version}));
        (decision["allowed"] == true).then(|| task.rotate(&decision))
    };
    let mut rotations: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = workers.iter().enumerate().map(|worker| scope.spawn(move || work(worker))).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    // Successes prove nothing: of two racers Keycloak answers one with 200, and then kills both. So its own count decides.
    assert_eq!((rotations.len(), task.refreshes()), (1, version), "at version {version}");
    let newest = rotations.remove(0).unwrap();
    assert!(task.accepts(&newest), "at version {version}");
    newest
}

fn workers_race_through_two_instances(rounds: usize) {
    let task = Task::on_two_instances();
    let apis = [task.instances[0].api(), task.instances[1].api()];
    let workers: Vec<_> = apis.iter().cycle().take(64).cloned().collect();
    let newest = (1..=rounds).fold(Value::Null, |_, version| race(&task, version, &workers));
    assert!(task.call(&newest, "write"));
    task.finish(&["write"]);
}

#[test]
fn sixty_four_workers_race_for_20_rounds() {
    workers_race_through_two_instances(20);
}

#[test]
#[ignore = "long; run it with `-- --ignored renewals::`"]
fn sixty_four_workers_race_for_200_rounds() {
    workers_race_through_two_instances(200);
}
