//! `runbound ops` and `serve --observe`, judged by the command topic and by using the credentials.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::providers::served::{closed, grant};
use crate::providers::servers::vault::Vault;
use crate::providers::servers::webhook::WEBHOOK_SECRET;
use crate::receiver::Receiver;
use crate::support::*;

const OBSERVING: [&str; 2] = ["env", "RUNBOUND_OBSERVE=1"];

impl Deployment {
    /// `words` are split at spaces.
    pub fn ops(&self, instance: &Instance, words: &str) -> Ran {
        let token = self.folder.path().join("operator.token");
        let access = ["ops", "--url", &instance.url, "--token-file", token.to_str().unwrap()];
        runbound(&access.into_iter().chain(words.split(' ')).collect::<Vec<_>>())
    }

    fn commands_now(&self) -> Vec<Value> {
        let records = self.kafka.read_all(&self.topic("commands"));
        let commands = records.iter().map(|record| serde_json::from_slice::<Value>(record).unwrap());
        commands.filter(|command| command["type"] != "access.decided").collect()
    }

    fn assert_verifies(&self, commands: usize) {
        let verified = self.audit(&["replay", "--verify"]).exits(0);
        assert!(verified.out.contains(" commands verified, 0 differences"), "{}", verified.out);
        let export = self.keep("export.jsonl", &self.audit(&["export"]).exits(0).out);
        let mut replayed = runbound(&["replay", &export]).exits(0).by_id();
        replayed.retain(|_, command| command["type"] != "access.decided");
        assert_eq!(replayed.len(), commands);
        assert!(self.commands_now().iter().all(|sent| replayed[sent["id"].as_str().unwrap()] == *sent));
    }
}

pub fn await_status(instance: &Instance, field: &str, value: u64) -> Value {
    eventually(&format!("{field} to be {value}"), || {
        let status = instance.api().get("/v1/status").1;
        (status[field] == value && status["missing_shards"] == json!([])).then_some(status)
    })
}

#[test]
fn a_wrong_disabling_that_is_discarded_under_a_pause_loses_no_credential() {
    let vault = Vault::shared();
    let deployment = Deployment::new(&format!("[providers.p]\n{}", vault.token_settings()));
    let [mut a, b] = deployment.start_pair();
    let runs: Vec<_> = (0..6).flat_map(|number| [format!("run-{number}"), format!("child-{number}")]).collect();
    let tokens: Vec<_> = runs.iter().map(|run| vault.run_token(run)).collect();
    let start = |run: &String| match run.strip_prefix("child") {
        Some(number) => event("run.started", run, json!({"parent_run_id": format!("run{number}")})),
        None => started(run),
    };
    deployment.send(LIFECYCLE, runs.iter().map(start));
    deployment.send(GRANTS, runs.iter().zip(&tokens).map(|(run, token)| grant(run, "p", &token.accessor)));
    await_status(&a, "active_runs", 12);

    let paused = deployment.ops(&a, "pause --why suspicious").exits(0);
    assert!(
        paused.out.contains("Paused: everything") && paused.out.contains("by operator: suspicious"),
        "{}",
        paused.out
    );
    let wrong =
        json!({"type": "actor.disabled", "actor_id": "user-1", "id": "wrong-1", "time": runbound::model::Time::now()});
    deployment.send(CHANGES, [wrong.clone()]);
    await_status(&b, "held_revocations", 12);
    assert_eq!(b.api().ask(&request("child-0", "q1", json!({})))["reason"], "access_revoked");
    let record = b.api().get("/v1/runs/run-0").1;
    assert_eq!((&record["grants"][0]["status"], &record["stop_held"]), (&json!("held"), &json!(true)));

    // The pause and what it holds must outlast a checkpoint and a change of owner.
    assert!(a.stop().success());
    await_status(&b, "held_stops", 12);
    b.await_metric("runbound_held_revocations{provider=\"p\"}", 12.0);
    assert_eq!(b.metric("runbound_paused{provider=\"*\"}"), 1.0);
    let a = deployment.start("a");
    a.await_metric("runbound_shards{state=\"serving\"}", 4.0);
    await_status(&a, "held_revocations", 12);
    await_status(&b, "held_revocations", 12);
    assert!(deployment.audit(&["explain", "run-0"]).exits(0).out.contains("still works"));

    assert!(deployment.ops(&a, "discard --cause wrong-2 --why typo --yes").exits(1).err.contains("nothing matches"));
    let unconfirmed = deployment.ops(&a, "discard --cause wrong-1 --why mistake").exits(1);
    assert!(unconfirmed.out.contains("12 grants would be spared, and 12 runs not stopped"), "{}", unconfirmed.out);
    assert!(unconfirmed.out.contains("actor.disabled of user-1") && unconfirmed.err.contains("--yes"));
    await_status(&a, "held_revocations", 12);
    deployment.ops(&b, "discard --cause wrong-1 --why mistake --yes").exits(0);
    let resumed = deployment.ops(&a, "resume --why mended --yes").exits(0);
    assert!(
        resumed.out.contains("0 grants would be revoked.") && resumed.out.contains("Nothing is paused"),
        "{}",
        resumed.out
    );

    deployment.send(CHANGES, [wrong]);
    let sent = runbound::model::Time::now().to_string();
    eventually("the repeat to have been read", || {
        let status = a.api().get("/v1/status").1;
        let is_past = |shard: &Value| shard["sources_read_until"].as_str() > Some(&sent);
        status["shards"].as_array().unwrap().iter().all(is_past).then_some(())
    });
    assert!(runs.iter().all(|run| a.api().ask(&request(run, "q2", json!({})))["allowed"] == true));
    assert!(tokens.iter().all(|token| vault.accepts(token)));
    assert_eq!(deployment.commands_now(), [] as [Value; 0]);

    deployment.send(LIFECYCLE, [completed("run-0")]);
    eventually("the run's end to revoke", || (!vault.accepts(&tokens[0]) && !vault.accepts(&tokens[1])).then_some(()));
    assert!(tokens[2..].iter().all(|token| vault.accepts(token)));
    deployment.tail("commands").await_of("run.access_ended", 1);
    deployment.assert_verifies(3);
    let story = deployment.audit(&["explain", "run-0"]).exits(0).out;
    let told =
        ["operator paused everything, because suspicious", "held back: revoke g", "discarded the cause id=wrong-1"];
    assert!(told.iter().chain(&["withdraw the held revocation of g"]).all(|it| story.contains(it)), "{story}");
}

#[test]
fn a_pause_holds_calls_for_what_was_sent_and_a_retry_or_a_waiver_ends_the_wait() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let seen = is_mended.clone();
    let receiver = Receiver::start(move |call| match seen.load(SeqCst) && !call.body.contains("hopeless") {
        true => StatusCode::OK,
        false => StatusCode::UNPROCESSABLE_ENTITY,
    });
    let deployment = Deployment::new(&format!("[providers.p]\n{}", receiver.webhook_settings(WEBHOOK_SECRET)));
    let instance = deployment.start("a");
    let ops = |words| deployment.ops(&instance, words);
    let await_calls = |count| eventually("calls", || (receiver.calls().len() >= count).then_some(()));
    instance.api().publish(json!([started("r"), grant("r", "p", "key"), started("s"), grant("s", "p", "hopeless")]));
    assert!(
        ops("revoke --actor user-1 --dry-run").exits(0).out.contains("2 grants would be revoked, and 2 runs stopped")
    );
    ops("revoke --run r --why leaked").exits(0);
    ops("revoke --actor user-1 --why leaked --yes").exits(0);
    await_calls(2);
    instance.await_metric("runbound_provider_retries{provider=\"p\"}", 2.0);

    // A refusal is attempted again after about five seconds.
    ops("pause --provider p --why maintenance").exits(0);
    let calls = receiver.calls().len();
    std::thread::sleep(Duration::from_secs(7));
    assert_eq!((receiver.calls().len(), instance.metric("runbound_paused{provider=\"p\"}")), (calls, 1.0));
    ops("resume --provider p --why done --yes").exits(0);
    await_calls(calls + 2);

    // And then after about ten.
    instance.await_metric("runbound_provider_retries{provider=\"p\"}", 2.0);
    is_mended.store(true, SeqCst);
    assert!(ops("retry --provider p --why mended --yes").exits(0).out.contains("2 grants would be retried"));
    let began = Instant::now();
    instance.await_metric(&closed("p", "delivered"), 1.0);
    assert!(began.elapsed() < Duration::from_secs(5), "the retry waited out its back-off");
    ops("waive --run s --why decommissioned").exits(0);
    instance.await_metric(&closed("p", "waived"), 1.0);

    let review = deployment.audit(&["review", "--format", "json"]).exits(0).json();
    let row = review["grants"].as_array().unwrap().iter().find(|row| row["run_id"] == "s").unwrap();
    assert_eq!((&row["outcome"], &row["reason"]), (&json!("waived"), &json!("operator_revoked")));
    assert_eq!((&row["findings"], &row["cause"]["source"]), (&json!(["unconfirmed"]), &json!("operator/operator")));
    assert!(row["evidence"].as_str().unwrap().starts_with("operator: decommissioned"));
    assert_eq!(deployment.tail("audit").await_of("operator_action", 6).len(), 6);
    deployment.assert_verifies(4);
}

#[test]
fn an_action_that_is_mistyped_or_too_wide_is_refused() {
    let deployment = Deployment::new("");
    let instance = deployment.start("a");
    for (route, body, named) in [
        ("pause", json!({"why": " "}), "`why` is empty"),
        ("retry", json!({"why": "w", "run": "r"}), "unknown field `run`"),
        ("retry", json!({"why": "w", "grant_id": "g"}), "needs its run"),
        ("waive", json!({"why": "w"}), "`provider`"),
        ("revoke", json!({"why": "w", "run_id": "r", "actor_id": "a"}), "not both"),
        ("revoke", json!({"why": "w", "run_id": ""}), "`run_id` is empty"),
        ("discard", json!({"why": "w", "actor_id": "a"}), "`id` or its `type`"),
        ("discard", json!({"why": "w", "type": "actor.disabled"}), "every such cause"),
        ("discard", json!({"why": "w", "type": "actor_disabled", "actor_id": "a"}), "not an event's type"),
    ] {
        let (status, problem) = instance.api().post(&format!("/v1/ops/{route}"), &body);
        assert!(status == 400 && problem["detail"].as_str().unwrap().contains(named), "{body}: {problem}");
    }
}

#[test]
fn observing_revokes_nothing_until_an_instance_starts_without_it_and_cannot_begin_again() {
    let vault = Vault::shared();
    let deployment = Deployment::new(&format!("[providers.p]\n{}", vault.token_settings()));
    let tokens = ["ends", "disabled", "lives"].map(|run| vault.run_token(run));
    let works = || tokens.each_ref().map(|token| vault.accepts(token));
    let other = event("run.started", "disabled", json!({"actor_id": "user-2"}));
    deployment.send(LIFECYCLE, [started("ends"), other, started("lives"), completed("ends")]);
    deployment
        .send(GRANTS, ["ends", "disabled", "lives"].iter().zip(&tokens).map(|(run, it)| grant(run, "p", &it.accessor)));
    deployment.send(CHANGES, [json!({"type": "actor.disabled", "actor_id": "user-2"})]);

    let first = deployment.launch_under(&OBSERVING, "a");
    await_status(&first, "held_revocations", 2);
    drop(first);
    let mut observer = deployment.launch_under(&OBSERVING, "a");
    await_status(&observer, "held_stops", 1);
    observer.await_metric("runbound_observing", 1.0);
    assert!(deployment.ops(&observer, "resume --why impatient --yes").exits(0).out.contains("Observing"));
    assert_eq!((works(), deployment.commands_now().len()), ([true; 3], 0));
    assert_eq!(deployment.audit(&["review", "--format", "json"]).exits(0).json()["summary"]["outcomes"]["held"], 2);

    let compared = deployment.audit(&["replay", "--set", "rules.settle=3s"]).exits(0);
    assert!(format!("{}{}", compared.out, compared.err).contains("0 added, 0 removed"), "{}", compared.err);
    assert!(!format!("{}{}", compared.out, compared.err).contains("0 changed, 0 the same"), "held commands must count");

    let enforcer = deployment.start("b");
    eventually("what was held to be revoked", || (works() == [false, false, true]).then_some(()));
    deployment.tail("commands").await_of("run.access_ended", 1);
    assert!(observer.stop().success());
    enforcer.await_metric("runbound_shards{state=\"serving\"}", 8.0);

    let mut late = Command::new(env!("CARGO_BIN_EXE_runbound"));
    late.args(["serve", "--observe", "--listen", "127.0.0.1:0", "--config"]).arg(deployment.settings_file());
    late.arg("--state-dir").arg(deployment.state_dir("a"));
    let mut late = Instance::spawn(late, deployment.folder.path().join("late.log"));
    assert_eq!(late.await_exit().code(), Some(2));
    assert!(late.log().contains("--observe is for a new deployment"), "{}", late.log());
    assert!(!late.log().contains("gained shards"));
    deployment.send(LIFECYCLE, [completed("lives")]);
    eventually("revoking to go on", || (works() == [false; 3]).then_some(()));
    assert_eq!(enforcer.metric("runbound_observing"), 0.0);
    deployment.tail("commands").await_revocations(3);
    deployment.assert_verifies(4);
}
