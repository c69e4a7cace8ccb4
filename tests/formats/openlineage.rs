use serde_json::{Value, json};

use crate::support::{Outcome, Source};

fn event(transition: &str, facets: Value) -> Value {
    json!({"eventType": transition, "eventTime": "2026-03-02T19:00:00.5+10:00", "producer": "https://example.com/etl",
        "run": {"runId": "r1", "facets": facets}, "job": {"namespace": "etl", "name": "orders.load"}, "inputs": []})
}

fn read(event: &Value) -> Outcome {
    Source::new("format = 'openlineage'").json(event)
}

#[test]
fn each_transition_has_its_event() {
    for (transition, native) in [
        ("START", "run.started"),
        ("RUNNING", "run.heartbeat"),
        ("COMPLETE", "run.completed"),
        ("FAIL", "run.failed"),
        ("ABORT", "run.cancelled"),
    ] {
        let outcome = read(&event(transition, json!({})));
        assert_eq!((&outcome.only()["type"], &outcome.only()["run_id"]), (&json!(native), &json!("r1")));
        assert_eq!(outcome.time(), "2026-03-02T09:00:00.5Z");
    }
    read(&event("OTHER", json!({}))).assert_ignored("metadata");
    read(&json!({"run": {"runId": "r1"}})).assert_ignored("metadata");
    read(&event("DONE", json!({}))).assert_rejected("`eventType` must be");
}

#[test]
fn a_child_is_detached_unless_the_source_cascades() {
    let parent = json!({"run": {"runId": "dag"}, "job": {"name": "orders"}, "root": {"run": {"runId": "root"}}});
    // Spark and dbt, older Airflow, and the Airflow versions between.
    for facets in
        [json!({"parent": parent}), json!({"parentRun": parent}), json!({"parent": parent, "parentRun": parent})]
    {
        let start = event("START", facets);
        let mut expected =
            json!({"type": "run.started", "run_id": "r1", "agent_id": "orders.load", "parent_run_id": "dag"});
        assert_eq!(Source::new("format = 'openlineage'\ncascade = true").json(&start).only(), expected);
        expected["detached"] = true.into();
        assert_eq!(read(&start).only(), expected);
    }
}

#[test]
fn an_odd_facet_or_time_loses_no_event() {
    for transition in ["START", "COMPLETE"] {
        assert_eq!(read(&event(transition, json!({"parent": "dag"}))).only()["run_id"], "r1");
    }
    let mut end = event("FAIL", Value::Null);
    end["eventTime"] = "yesterday".into();
    assert_eq!(read(&end).only()["type"], "run.failed");
}

#[test]
fn only_run_events_count() {
    read(&json!({"eventType": "COMPLETE", "job": {"name": "j"}})).assert_ignored("no run");
    read(&json!({"dataset": {"name": "d"}})).assert_ignored("no run");
    read(&json!({"eventType": "COMPLETE", "run": {}})).assert_rejected("`run.runId` is missing");
    read(&json!({"type": "run.completed", "run_id": "r1"})).assert_rejected("not an OpenLineage event");
}

#[test]
fn the_jobs_owner_is_the_actor_by_setting() {
    let mut start = event("START", json!({}));
    start["job"]["facets"] = json!({"ownership": {"owners": [{"name": "team:data"}]}});
    assert_eq!(read(&start).only().get("actor_id"), None);
    assert_eq!(
        Source::new("format = 'openlineage'\nactor = 'owner'").json(&json!([start])).only()["actor_id"],
        "team:data"
    );
}
