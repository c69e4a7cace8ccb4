//! Instances whose settings differ, and deployments that share a cluster.

use rdkafka::admin::{NewTopic, TopicReplication};

use super::trial::{Trial, await_balance, settings};
use crate::support::*;

#[test]
fn the_rules_of_the_last_instance_to_start_hold_on_every_shard_whoever_owns_it() {
    let trial = Trial::new("");
    let old = trial.start("a");
    trial.configure(&settings("cancel_grace = '1s'\nmax_wait = '1d'"));
    let mut new = trial.start("b");
    await_balance(&[&old, &new]);
    assert!(new.stop().success());
    await_balance(&[&old]);

    // Under the old file they would keep their grants for a minute, and be completed first.
    let runs: Vec<_> = (0..40).map(|number| format!("cancelling-{number}")).collect();
    runs.iter().for_each(|run| trial.expect(run, "run_cancelled"));
    trial.send(LIFECYCLE, runs.iter().flat_map(|run| [started(run), event("run.cancelling", run, Default::default())]));
    trial.send(GRANTS, runs.iter().map(|run| granted(run)));
    trial.expect("clock", "run_silent");
    trial.send(LIFECYCLE, [event("run.started", "clock", serde_json::json!({"heartbeat_timeout_seconds": 3}))]);
    trial.send(GRANTS, [granted("clock")]);
    let mut commands = trial.tail("commands");
    eventually("time to pass", || commands.await_revocations(0).contains_key("ref-clock").then_some(()));
    trial.send(LIFECYCLE, runs.iter().map(|run| completed(run)));

    let deployment = trial.finish();
    assert_eq!(deployment.tail("audit").await_of("rules_changed", 2).len(), 2);
}

#[test]
#[ignore = "slow"]
fn two_prefixes_share_a_cluster_and_a_source_and_nothing_else() {
    let mut one = Trial::new("");
    let shared = one.topic("shared");
    one.kafka.create(std::slice::from_ref(&shared), 3);
    let source = format!("[[sources]]\ntopic = '{shared}'\nroles = ['orchestrator']");
    one.configure(&settings(&source));
    // The two loads use the same run ids, at different moments.
    let first = one.start("a");
    one.await_flow();
    let other = Trial::new(&source);
    let second = other.start("a");
    for (trial, instance) in [(&one, &first), (&other, &second)] {
        await_balance(&[instance]);
        trial.expect("both", "run_completed");
    }
    one.send("shared", [completed("both")]);
    for trial in [one, other] {
        trial.send(GRANTS, [granted("both")]);
        trial.finish();
    }
}

#[test]
fn a_journal_that_was_made_beforehand_with_unsafe_settings_is_named() {
    let deployment = Deployment::new("");
    let journal = deployment.topic("journal");
    let topic = NewTopic::new(&journal, 2, TopicReplication::Fixed(1)).set("retention.ms", "60000");
    wait(deployment.kafka.admin.create_topics([&topic], &Default::default())).unwrap()[0].as_ref().unwrap();
    deployment.kafka.bounds(&journal);
    let instance = deployment.start("a");
    instance.await_log(&format!("the topic {journal} has retention.ms=60000, and runbound relies on -1"));
    instance.await_log("message.timestamp.type=CreateTime");
    assert!(!instance.log().contains(&format!("the topic {} has", deployment.topic("checkpoints"))));
}
