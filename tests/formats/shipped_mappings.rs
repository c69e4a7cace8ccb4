use serde_json::{Value, json};

use crate::support::Source;

#[test]
fn cdevents() {
    for (name, content, expected) in [
        ("pipelinerun.queued", json!({}), "ignored"),
        ("taskrun.started", json!({"pipelineRun": {"id": "p"}}), "run.started parent_run_id=p run_id=s"),
        ("pipelinerun.finished", json!({"outcome": "success"}), "run.completed run_id=s"),
        ("taskrun.finished", json!({"outcome": "cancel"}), "run.cancelled run_id=s"),
        ("taskrun.finished", json!({"outcome": "error"}), "run.failed reason=error run_id=s"),
        ("pipelinerun.finished", json!({}), "run.failed run_id=s"),
        ("testcaserun.finished", json!({}), "ignored"),
        ("incident.detected", json!({"service": {"id": "crm"}}), "incident.opened incident_id=s provider=crm"),
        ("incident.reported", json!({}), "finding"),
        ("incident.resolved", json!({}), "incident.closed incident_id=s"),
    ] {
        let name = format!("dev.cdevents.{name}.0.2.0");
        let bare = json!({"context": {"type": name}, "subject": {"id": "s", "content": content}});
        let mut source = Source::new("format = 'cdevents'");
        let structured = json!({"specversion": "1.0", "type": name, "data": bare});
        for outcome in
            [source.json(&bare), source.json(&structured), source.with_headers(&[("ce_type", &name)], bare.to_string())]
        {
            assert_eq!(outcome.summary(), expected, "{bare}");
        }
    }
}

#[test]
fn tekton() {
    for (name, member, reason, expected) in [
        ("pipelinerun.queued", "pipelineRun", "Pending", "ignored"),
        ("taskrun.started", "taskRun", "Started", "run.started agent_id=robot parent_run_id=p run_id=u"),
        (
            "pipelinerun.running",
            "pipelineRun",
            "CancelledRunningFinally",
            "run.heartbeat reason=CancelledRunningFinally run_id=u",
        ),
        ("customrun.successful", "customRun", "Succeeded", "run.completed reason=Succeeded run_id=u"),
        ("taskrun.failed", "taskRun", "TaskRunCancelled", "run.cancelled reason=TaskRunCancelled run_id=u"),
        ("pipelinerun.failed", "pipelineRun", "Cancelled", "run.cancelled reason=Cancelled run_id=u"),
        ("taskrun.failed", "taskRun", "TaskRunTimeout", "run.failed reason=TaskRunTimeout run_id=u"),
        ("taskrun.failed", "other", "Failed", "rejected"),
    ] {
        let owners = json!([{"kind": "ConfigMap", "uid": "c"}, {"kind": "PipelineRun", "uid": "p"}]);
        let data = json!({member: {"metadata": {"uid": "u", "ownerReferences": owners}, "spec": {"serviceAccountName": "robot"},
            "status": {"conditions": [{"type": "Succeeded", "reason": reason}]}}});
        let headers = [
            ("ce_type", &*format!("dev.tekton.event.{name}.v1")),
            ("ce_subject", "name"),
            ("ce_time", "2026-03-02T09:00:00Z"),
        ];
        let outcome = Source::new("format = 'tekton'").with_headers(&headers, data.to_string());
        assert_eq!(outcome.summary(), expected, "{name}");
        assert!(outcome.events.iter().all(|event| event.time == "2026-03-02T09:00:00Z".parse().ok()));
    }
}

#[test]
fn a2a() {
    let read = |record: Value| Source::new("format = 'a2a'").json(&record).summary();
    for (state, expected) in [
        ("submitted", "run.started run_id=t"),
        ("working", "run.heartbeat run_id=t"),
        ("input-required", "run.heartbeat run_id=t"),
        ("completed", "run.completed run_id=t"),
        ("rejected", "run.failed run_id=t"),
        ("canceled", "run.cancelled run_id=t"),
    ] {
        let (old, new) = (
            json!({"state": state}),
            json!({"state": format!("TASK_STATE_{}", state.to_uppercase().replace('-', "_"))}),
        );
        for record in [
            json!({"kind": "status-update", "taskId": "t", "status": old, "final": true}),
            json!({"jsonrpc": "2.0", "id": 1, "result": {"kind": "task", "id": "t", "status": old}}),
            json!({"statusUpdate": {"taskId": "t", "status": new}}),
            json!({"jsonrpc": "2.0", "id": 1, "result": {"task": {"id": "t", "status": new}}}),
            json!({"tasks": [{"id": "t", "status": new}]}),
        ] {
            assert_eq!(read(record.clone()), expected, "{record}");
        }
    }
    for stateless in [
        json!({"kind": "artifact-update", "taskId": "t"}),
        json!({"message": {"taskId": "t"}}),
        json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32001}}),
        json!({"tasks": []}),
    ] {
        assert_eq!(read(stateless), "ignored");
    }
    assert_eq!(read(json!({"order": 7})), "rejected");
}
