//! Publishing events, and reading runs and lists back through either instance.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

/// Follows `next` to the end.
fn every(api: &Api, path: &str, field: &str) -> Vec<String> {
    let (mut found, mut cursor) = (Vec::new(), String::new());
    loop {
        let (status, page) = api.get(&format!("{path}{cursor}"));
        assert_eq!(status, 200, "{page}");
        found.extend(page["items"].as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()));
        match page["next"].as_str() {
            Some(next) => cursor = format!("&cursor={next}"),
            None => return found,
        }
    }
}

#[test]
fn either_instance_reads_any_run_and_pages_through_every_list() {
    let deployment = Deployment::new("");
    let pair = deployment.start_pair();
    let apis = pair.each_ref().map(Instance::api);
    let runs: Vec<_> = (0..60).map(|number| format!("team/a b?{number:02}")).collect();
    for (number, run) in runs.iter().enumerate() {
        let mut events = vec![started(run), granted(run)];
        events.extend((number < 25).then(|| completed(run)));
        apis[number % 2].publish(events.into());

        let encoded = percent_encoding::utf8_percent_encode(run, percent_encoding::NON_ALPHANUMERIC);
        let (status, record) = apis[number / 2 % 2].get(&format!("/v1/runs/{encoded}"));
        let shown = json!([
            status,
            record["state"],
            record["terminal_state"],
            record["grants"][0]["status"],
            record["terms"]["actor_id"]
        ]);
        let expected = if number < 25 {
            json!([200, "ended", "run_completed", "open", "user-1"])
        } else {
            json!([200, "access_valid", null, "live", "user-1"])
        };
        assert_eq!(shown, expected);
    }
    for api in &apis {
        let sorted =
            |path, field| every(api, path, field).into_iter().collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>();
        assert_eq!(every(api, "/v1/runs?limit=7", "run_id").len(), 60);
        assert_eq!(sorted("/v1/runs?limit=7&state=access_valid&actor_id=user-1", "run_id"), runs[25..]);
        assert_eq!(sorted("/v1/revocations?limit=4&provider=crm&reason=run_completed", "run_id"), runs[..25]);
        assert!(every(api, "/v1/runs?actor_id=user-2", "run_id").is_empty());
        assert!(every(api, "/v1/revocations?overdue=true", "run_id").is_empty());
        assert_eq!(api.get("/v1/runs/unheard-of").0, 404);
    }
}

#[test]
fn a_batch_keeps_its_good_events_and_names_its_bad_ones() {
    let deployment = Deployment::new("");
    let instance = deployment.start("a");
    let api = instance.api().acting_as("broker");
    let batch = json!([granted("run"), started("run"), {"type": "invoice.paid"}, {"type": "run.failed"}]);
    let (status, problem) = api.post("/v1/events", &batch);
    let indexes: Vec<&Value> = problem["rejected"].as_array().unwrap().iter().map(|each| &each["index"]).collect();
    assert_eq!(json!([status, problem["accepted"], indexes]), json!([400, 1, [1, 3]]));
    assert!(problem["detail"].as_str().unwrap().contains("orchestrator role"), "{problem}");

    let binary = api.client.post(format!("{}/v1/events", api.url)).header("ce-specversion", "1.0");
    let binary = binary.header("ce-type", "run.cancelled").header("ce-subject", "r%75n").header("ce-id", "e1");
    assert_eq!(api.send(binary), (202, json!({"accepted": 1, "ignored": 0})));
    let revocation = &deployment.tail("commands").await_of("credential.revoke", 1)[0];
    assert_eq!(
        json!([revocation["reason"], revocation["cause"]["id"], revocation["cause"]["source"]]),
        json!(["run_cancelled", "e1", "http/broker"])
    );
}
