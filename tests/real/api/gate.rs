//! The gate over HTTP and Kafka, and AuthZEN.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn once_a_terminal_event_is_acknowledged_no_instance_allows_the_run() {
    let deployment = Deployment::new("");
    let pair = deployment.start_pair();
    let apis = pair.each_ref().map(Instance::api);
    for round in 0..200 {
        let (run, publisher) = (format!("run-{round}"), &apis[round % 2]);
        publisher.publish(started(&run));
        assert_eq!(apis[round / 2 % 2].ask(&request(&run, "before", json!({})))["reason"], "allowed");
        publisher.publish(completed(&run));
        for api in [&apis[round / 2 % 2], &apis[1 - round / 2 % 2]] {
            assert_eq!(api.ask(&request(&run, "after", json!({})))["reason"], "run_ended");
        }
    }
}

#[test]
fn a_request_on_kafka_is_answered_on_the_command_topic_as_is_one_over_http() {
    let deployment = Deployment::new("");
    let instance = deployment.start("a");
    let deadline = "2099-01-01T00:00:00Z";
    instance.api().publish(event("run.started", "run", json!({"actor_id": "user-1", "task_expires_at": deadline})));
    let over_http = instance.api().ask(&request("run", "http", json!({"actor_id": "user-2"})));
    deployment.send(GRANTS, [request("run", "kafka", json!({"type": "access.requested"}))]);

    let mut commands = deployment.tail("commands");
    // A call that timed out and was made again has two.
    let on_kafka = eventually("both decisions", || {
        let decisions = Some(commands.await_of("access.decided", 2)).filter(|all| all.contains(&over_http))?;
        decisions.into_iter().find(|decision| decision["request_id"] == "kafka")
    });
    assert_eq!(over_http["reason"], "actor_mismatch");
    assert_eq!((&on_kafka["allowed"], &on_kafka["not_after"]), (&json!(true), &json!(deadline)));
}

#[test]
fn children_on_other_shards_follow_their_parents_authority() {
    let deployment = Deployment::new("");
    let pair = deployment.start_pair();
    let api = pair[0].api();
    let children: Vec<_> = (0..20).map(|number| format!("child-{number}")).collect();
    api.publish(started("parent"));
    api.publish(children.iter().map(|child| event("run.started", child, json!({"parent_run_id": "parent"}))).collect());
    let steps = [
        (event("run.heartbeat", "parent", json!({})), "allowed"),
        (json!({"type": "role.changed", "actor_id": "user-1"}), "reauthorization_required"),
        (event("run.reauthorized", "parent", json!({})), "allowed"),
        (completed("parent"), "run_ended"),
    ];
    for (step, reason) in steps {
        api.publish(step);
        for child in &children {
            eventually(reason, || {
                (api.ask(&request(child, "q", json!({"actor_id": null})))["reason"] == reason).then_some(())
            });
        }
    }
    let asked = deployment.tail("commands").await_of("run.reauthorization_required", 1);
    assert_eq!(asked.iter().map(|data| &data["run_id"]).collect::<Vec<_>>(), ["parent"]);
}

fn assert_fails_closed(api: &Api, request: &Value) {
    let (status, decision) = api.post("/v1/access", request);
    assert_eq!((status, &decision["reason"], &decision["retryable"]), (200, &json!("stale_view"), &json!(true)));
}

#[test]
fn the_gate_fails_closed_while_a_source_is_held_up_by_an_open_transaction() {
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
    let timeout = std::time::Duration::from_secs(30);
    let deployment = Deployment::new("[rules]\nmax_staleness = '3s'");
    let instance = deployment.start("a");
    let (api, asked) = (instance.api(), request("run", "q", json!({})));
    api.publish(started("run"));
    assert_eq!(api.ask(&asked)["reason"], "allowed");

    let producer: BaseProducer =
        deployment.kafka.config().set("transactional.id", &deployment.prefix).create().unwrap();
    producer.init_transactions(timeout).unwrap();
    producer.begin_transaction().unwrap();
    let disabled = json!({"type": "actor.disabled", "actor_id": "user-1"}).to_string();
    producer.send(BaseRecord::<(), _>::to(&deployment.topic(CHANGES)).payload(&disabled)).unwrap();
    producer.flush(timeout).unwrap();
    eventually("the lag to show", || (instance.get("/readyz").0 == 503).then_some(()));
    assert_fails_closed(&api, &asked);
    assert_eq!(api.post("/access/v1/evaluation", &question("run", "read")).1["context"]["reason"], "stale_view");

    producer.commit_transaction(timeout).unwrap();
    assert_eq!(api.ask(&asked)["reason"], "access_revoked");
}

#[test]
fn a_permit_that_a_frozen_shard_gave_too_late_comes_back() {
    let deployment = Deployment::new("");
    let pair = deployment.start_pair();
    let api = pair[0].api();
    // One name on each shard, so that runs and families meet on the frozen instance in every combination.
    let on_shard =
        |kind, shard| (0..).map(|n| format!("{kind}-{n}")).find(|name| runbound::model::shard_of(name, 8) == shard);
    let requests: Vec<_> = (0..8)
        .map(|shard| {
            let (run, family) = (on_shard("run", shard).unwrap(), on_shard("family", (shard + 3) % 8).unwrap());
            let registered = json!({"family": family, "provider": "crm", "credential_ref": "v1", "standing": true});
            api.publish(json!([started(&run), event("family.registered", &run, registered)]));
            request(&run, "first", json!({"family": family, "family_version": 1}))
        })
        .collect();

    pair[1].signal("STOP");
    let ask_once = |request| api.post("/v1/access", request).1["reason"].clone();
    let answers = std::thread::scope(|scope| {
        let calls: Vec<_> = requests.iter().map(|request| scope.spawn(move || ask_once(request))).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect::<Vec<_>>()
    });
    pair[1].signal("CONT");

    assert!(answers.iter().filter(|reason| *reason == "stale_view").count() >= 4, "{answers:?}");
    for (mut request, _) in requests.into_iter().zip(answers).filter(|(_, reason)| reason != "allowed") {
        request["request_id"] = "second".into();
        let decision = eventually("the permit", || {
            Some(api.ask(&request)).filter(|answer| answer["reason"] != "renewal_in_progress")
        });
        assert_eq!(decision["reason"], "allowed");
    }
}

#[test]
fn with_kafka_away_the_gate_denies_and_publishing_fails() {
    let deployment = Deployment::new("");
    let nowhere = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let settings = std::fs::read_to_string(deployment.settings_file()).unwrap();
    std::fs::write(deployment.settings_file(), settings.replace(&deployment.kafka.bootstrap, &nowhere)).unwrap();
    let mut instance = deployment.launch("a");
    assert_fails_closed(&instance.api(), &request("run", "q", json!({})));
    assert_eq!(instance.api().post("/v1/events", &completed("run")).0, 503);
    instance.await_log(&format!("cannot reach Kafka at {nowhere}"));
    assert!(instance.stop().success());
}

fn question(run_id: &str, action: &str) -> Value {
    json!({"subject": {"type": "run", "id": run_id}, "action": {"name": action}, "resource": {"type": "crm", "id": "deals/7"}})
}

#[test]
fn authzen_answers_for_any_run_by_the_gates_rules_and_spends_nothing() {
    let deployment = Deployment::new("");
    let pair = deployment.start_pair();
    let terms = json!({"actor_id": "user-1", "purpose": "sales", "allowed_actions": "read", "resource_scope": "deals/*", "max_grants": 1});
    pair[0].api().publish(event("run.started", "run", terms));
    pair[0].api().publish(json!({"type": "incident.opened", "incident_id": "i", "provider": "mail"}));
    assert_eq!(pair[0].api().get("/v1/runs/run").0, 200);

    let mut batch = question("run", "read");
    batch["evaluations"] = json!([
        {},
        {"action": {"name": "write"}},
        {"resource": {"type": "crm", "id": "people/1"}},
        {"resource": {"type": "mail", "id": "deals/7"}},
        {"subject": {"type": "user", "id": "user-2"}, "context": {"run_id": "run"}},
        {"context": {"purpose": "export"}},
        {"subject": {"type": "run", "id": "other"}},
    ]);
    let expected = [
        "allowed",
        "action_not_allowed",
        "resource_out_of_scope",
        "blocked_by_incident",
        "actor_mismatch",
        "purpose_mismatch",
        "unknown_run",
    ];
    for api in pair.iter().map(|instance| instance.api().acting_as("reader")) {
        let reasons = |batch: &Value| -> Vec<Value> {
            let answer = api.post("/access/v1/evaluations", batch).1;
            answer["evaluations"].as_array().unwrap().iter().map(|each| each["context"]["reason"].clone()).collect()
        };
        assert_eq!(reasons(&batch), expected);
        for (semantic, count) in [("deny_on_first_deny", 2), ("permit_on_first_permit", 1)] {
            let mut batch = batch.clone();
            batch["options"] = json!({"evaluations_semantic": semantic});
            assert_eq!(reasons(&batch), expected[..count]);
        }
        let endpoint = api.get("/.well-known/authzen-configuration").1["access_evaluation_endpoint"].clone();
        let call = api.client.post(endpoint.as_str().unwrap()).bearer_auth(&api.token).header("X-Request-ID", "x1");
        let response = call.json(&question("run", "read")).send().unwrap();
        assert_eq!(response.headers()["x-request-id"], "x1");
        assert_eq!(response.json::<Value>().unwrap()["decision"], true);
        assert_eq!(api.post("/access/v1/evaluation", &json!({"subject": {"type": "run", "id": "run"}})).0, 400);
    }

    let asked = json!({"purpose": "sales", "action": "read", "resource": "deals/7"});
    assert_eq!(pair[0].api().ask(&request("run", "q1", asked.clone()))["reason"], "allowed");
    assert_eq!(pair[0].api().ask(&request("run", "q2", asked))["reason"], "budget_exceeded");
    assert_eq!(pair[0].api().post("/access/v1/evaluation", &question("run", "read")).1["decision"], true);
}
