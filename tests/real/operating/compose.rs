//! The files of `docker-compose.yml` against real servers: traffic, a scrape, the dashboard, and an outage.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use regex::Regex;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::{path, shipped};
use crate::providers::servers::vault::OwnVault;
use crate::providers::servers::{must, setting, unique};
use crate::support::*;

const API_TOKEN: &str = "a-token-for-the-compose-test";

/// The settings with the test's servers and topics in place of the stack's, an alert within seconds, and a sweep.
fn settings(deployment: &Deployment, vault_url: &str) -> String {
    let sources = [(LIFECYCLE, "orchestrator"), (GRANTS, "broker"), (CHANGES, "identity")]
        .map(|(name, role)| format!("[[sources]]\ntopic = '{}'\nroles = ['{role}']\n", deployment.topic(name)));
    let stack = shipped("ops/compose/runbound.toml")
        .replace("\"kafka:19092\"", &format!("'{}'\nprefix = '{}'", deployment.kafka.bootstrap, deployment.prefix))
        .replace("http://registry:8080/apis/ccompat/v6", &setting("TEST_REGISTRY_URL"))
        .replace("http://vault:8200", vault_url);
    deployment.keep("live.json", "[]");
    let sweep =
        "[sweeps.jobs]\nid_prefix = 'job-'\nproviders = []\nevery = '1m'\nlist = { kind = 'file', path = 'live.json' }";
    format!("{stack}\n{}[rules]\noverdue_after = '3s'\n{sweep}", sources.concat())
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{printed}");
    printed
}

fn prometheus(route: &str, query: &[(&str, &str)]) -> Value {
    let url = format!("{}/api/v1/{route}", setting("TEST_PROMETHEUS_URL"));
    must(Client::builder().no_proxy().build().unwrap().get(url).query(query))["data"].take()
}

fn names_in(text: &str) -> BTreeSet<String> {
    Regex::new(r"runbound_\w+").unwrap().find_iter(text).map(|name| name.as_str().to_owned()).collect()
}

fn assert_clean_and_documented(metrics: &str) {
    let mut promtool = Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(metrics.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
    let page = shipped("docs/metrics.md");
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE runbound_")?.split(' ').next()) {
        assert!(
            page.contains(&format!("`{name}`")) || page.contains(&format!("`{name}{{")),
            "{name} is not in the docs"
        );
    }
}

fn assert_every_query_finds_its_metrics() {
    let (dashboard, alerts) = (shipped("ops/grafana/runbound.json"), shipped("ops/prometheus/alerts.yml"));
    for name in names_in(&format!("{dashboard}{alerts}")) {
        eventually(&format!("a scrape with {name}"), || {
            names_in(&prometheus("label/__name__/values", &[]).to_string()).contains(&name).then_some(())
        });
    }
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    for target in
        dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array()).flatten()
    {
        let query = target["expr"].as_str().unwrap().replace("$job", "runbound").replace("$__rate_interval", "1m");
        // Without the filter that hides idle series, each has something to show.
        let query = query.trim_end_matches(" > 0");
        eventually(query, || prometheus("query", &[("query", query)])["result"].get(0).cloned());
    }
}

#[test]
fn the_stacks_files_work_and_an_outage_leads_from_the_alert_to_the_grant() {
    let (deployment, own, revoker) = (Deployment::new(""), OwnVault::start(), unique("revoker-"));
    std::fs::write(deployment.settings_file(), settings(&deployment, &own.vault.url)).unwrap();
    let binaries = [setting("TEST_VAULT_BINARY").as_str(), env!("CARGO_BIN_EXE_runbound")]
        .map(|binary| Path::new(binary).parent().unwrap().display().to_string());
    let in_stack = |program: &str, url: &str| {
        let mut command = Command::new(program);
        command.env("PATH", format!("{}:{}", binaries.join(":"), setting("PATH"))).current_dir(&deployment.folder);
        command.env("VAULT_ADDR", &own.vault.url).env("VAULT_TOKEN", &own.vault.root).env("REVOKER_TOKEN", &revoker);
        command
            .env("RUNBOUND_URL", url)
            .env("RUNBOUND_TOKEN", API_TOKEN)
            .env("RUNBOUND_CONFIG", deployment.settings_file());
        command.env("PYTHONPATH", path("examples")).env("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true");
        command
    };
    for _ in 0..2 {
        succeeds(in_stack("sh", "").arg(path("ops/compose/vault-setup.sh")));
    }
    let secrets = [format!("VAULT_TOKEN={revoker}"), format!("RUNBOUND_TOKEN={API_TOKEN}")];
    let instance = deployment.launch_under(&["env", &secrets[0], &secrets[1]], "a");
    instance.await_ready();
    let targets = json!([{"targets": [instance.url.trim_start_matches("http://")]}]).to_string();
    std::fs::write(Path::new(&setting("TEST_PROMETHEUS_TARGETS")).join("compose.json"), targets).unwrap();

    let traffic = succeeds(
        in_stack("python3", &instance.url).arg(path("ops/compose/traffic.py")).args(["--runs", "6", "--pause", "0"]),
    );
    assert!(!traffic.contains("did not get"), "{traffic}");
    instance.await_metric("runbound_closed_revocations_total{closure=\"confirmed\",provider=\"vault\"}", 7.0);
    instance.await_metric("runbound_closed_grants_total{used=\"no\"}", 1.0);
    crate::formats::send_as_avro(&deployment.topic(LIFECYCLE), &[started("stuck")]);
    instance.await_metric(
        &format!("runbound_source_events_total{{outcome=\"accepted\",source={:?}", deployment.topic(LIFECYCLE)),
        1.0,
    );
    assert_clean_and_documented(&instance.get("/metrics").1);
    assert_every_query_finds_its_metrics();

    let token = own.vault.run_token("stuck");
    let overdue = || {
        let alerts = prometheus("alerts", &[])["alerts"].as_array().unwrap().clone();
        alerts
            .into_iter()
            .find(|alert| alert["labels"]["alertname"] == "RunboundRevocationOverdue" && alert["state"] == "firing")
    };
    assert_eq!(overdue(), None);
    own.seal();
    let grant = json!({"grant_id": "the-grant", "provider": "vault", "credential_ref": token.accessor});
    deployment.send(GRANTS, [event("grant.issued", "stuck", grant), completed("stuck")]);
    let alert = eventually("the alert to fire", overdue);

    let (page, anchor) = alert["annotations"]["runbook_url"].as_str().unwrap().split_once('#').unwrap();
    let runbook = shipped(page);
    let entry = runbook.split("\n## ").find(|entry| entry.to_lowercase().starts_with(&format!("{anchor}\n"))).unwrap();
    let commands = crate::markdown::blocks(entry, "sh").next().unwrap();
    let provider = alert["labels"]["provider"].as_str().unwrap();
    let printed = succeeds(in_stack("bash", &instance.url).args(["-ec", commands]).env("PROVIDER", provider));
    let (listed, story) = printed.split_once('\n').unwrap();
    assert!(
        listed.starts_with(&format!("stuck\tthe-grant\t{}\t", token.accessor)) && listed.contains("sealed"),
        "{printed}"
    );
    assert!(story.contains("run_completed"), "{printed}");

    own.unseal();
    eventually("the alert to end", || overdue().is_none().then_some(()));
    assert!(!own.vault.accepts(&token));
}
