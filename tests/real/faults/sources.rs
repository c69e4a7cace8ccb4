//! What producers, operators and retention do to the source topics.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use rdkafka::admin::{AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, FutureRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::trial::{ORPHAN_GRACE_SECONDS, Trial, await_balance};
use crate::support::*;

const TIMEOUT: Duration = Duration::from_secs(30);
/// A source beside the load's, so that what is destroyed is known exactly.
const FRAGILE: &str = "fragile";

fn with_fragile_source() -> Trial {
    let trial = Trial::new(&format!("[[sources]]\ntopic = '{{prefix}}.{FRAGILE}'\nroles = ['orchestrator']"));
    trial.kafka.create(&[trial.topic(FRAGILE)], 1);
    trial
}

/// Leaves the transaction open, with each event on every partition.
fn open_transaction(trial: &Trial, name: &str, timeout_ms: &str, events: &[Value]) -> BaseProducer {
    let mut config = trial.kafka.config();
    config.set("transactional.id", trial.topic(name)).set("transaction.timeout.ms", timeout_ms);
    let (producer, topic): (BaseProducer, _) = (config.create().unwrap(), trial.topic(LIFECYCLE));
    producer.init_transactions(TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    for (event, partition) in events.iter().flat_map(|event| (0..3).map(move |partition| (event, partition))) {
        producer.send(BaseRecord::<(), _>::to(&topic).partition(partition).payload(&event.to_string())).unwrap();
    }
    producer.flush(TIMEOUT).unwrap();
    producer
}

#[test]
fn an_open_transaction_holds_the_timers_and_an_aborted_one_changes_nothing() {
    let mut trial = Trial::new("");
    let _pair = trial.start_pair();
    let open = open_transaction(&trial, "open", "60000", &[started("hidden")]);
    trial.grant_live("hidden");
    sleep(Duration::from_secs(ORPHAN_GRACE_SECONDS + 3));
    open.commit_transaction(TIMEOUT).unwrap();
    open_transaction(&trial, "aborted", "60000", &[completed("hidden")]).abort_transaction(TIMEOUT).unwrap();
    trial.finish();
}

#[test]
#[ignore = "slow"]
fn the_transaction_of_a_producer_that_died_only_delays() {
    let mut trial = Trial::new("");
    let _instance = trial.start("a");
    trial.begin_live(LIFECYCLE, "spared");
    drop(open_transaction(&trial, "dead", "10000", &[completed("spared")]));
    trial.await_flow();
    trial.finish();
}

#[test]
#[ignore = "slow"]
fn partitions_that_are_added_are_read_from_their_start() {
    let mut trial = Trial::new("");
    let _pair = trial.start_pair();
    let topic = trial.topic(LIFECYCLE);
    let added = wait(trial.kafka.admin.create_partitions([&NewPartitions::new(&topic, 12)], &AdminOptions::new()));
    added.unwrap()[0].as_ref().unwrap();
    eventually("the partitions", || (trial.kafka.bounds(&topic).len() == 12).then_some(()));
    let informed = Kafka::at(&trial.kafka.bootstrap);
    let runs: Vec<_> = (0..200).map(|number| format!("added-{number}")).collect();
    informed.send(&topic, runs.iter().map(|run| started(run).to_string().into_bytes()));
    runs.iter().for_each(|run| trial.grant_live(run));
    assert!(trial.kafka.bounds(&topic).iter().all(|(_, next)| *next > 0));
    assert_no_gap(&trial.finish());
}

fn assert_no_gap(deployment: &Deployment) {
    let findings = deployment.kafka.read_all(&deployment.topic("audit")).concat();
    assert!(!String::from_utf8(findings).unwrap().contains("source_gap"));
}

/// What retention does.
fn destroy_records(trial: &Trial, source: &str) {
    let mut all = TopicPartitionList::new();
    all.add_partition_offset(&trial.topic(source), 0, Offset::End).unwrap();
    let deleted = wait(trial.kafka.admin.delete_records(&all, &AdminOptions::new())).unwrap();
    deleted.elements()[0].error().unwrap();
}

fn recreate(trial: &Trial) {
    let topic = trial.topic(FRAGILE);
    wait(trial.kafka.admin.delete_topics(&[&topic], &AdminOptions::new())).unwrap()[0].as_ref().unwrap();
    trial.kafka.create(std::slice::from_ref(&topic), 1);
    // Longer than the old one, so that the old offset is valid in it.
    let events = (0..20).map(|number| completed(&format!("anew-{number}")).to_string().into_bytes());
    Kafka::at(&trial.kafka.bootstrap).send(&topic, events);
    for run in (0..20).map(|number| format!("anew-{number}")) {
        trial.expect(&run, "run_completed");
    }
}

fn expire_offsets(trial: &Trial) {
    let deleted = wait(trial.kafka.admin.delete_groups(&[&trial.topic("intake")], &AdminOptions::new()));
    deleted.unwrap()[0].as_ref().unwrap();
}

/// A run starts unseen, and `destroy` takes its start away. Its grant is no orphan until an operator has had their say.
fn assert_gap(stopped: bool, destroy: impl FnOnce(&Trial), detail: &str) {
    let mut trial = with_fragile_source();
    let mut instance = trial.start("a");
    trial.begin_live(FRAGILE, "seen");
    trial.await_timers();
    if stopped {
        assert!(instance.stop().success());
    } else {
        instance.signal("STOP");
        // The answer to a fetch that is under way would be waiting for it when it wakes.
        sleep(Duration::from_secs(2));
    }
    trial.send(FRAGILE, [started("unseen")]);
    destroy(&trial);
    if stopped {
        instance = trial.start("a")
    } else {
        instance.signal("CONT")
    }

    let gaps = trial.tail("audit").await_of("source_gap", 1);
    assert!(gaps[0]["detail"].as_str().unwrap().contains(detail), "{gaps:?}");
    instance.await_metric("runbound_source_gap", 1.0);
    trial.send(GRANTS, [granted("unseen")].into_iter().chain(anew_grants(detail)));
    trial.await_timers();
    let api = instance.api();
    assert_eq!(api.post("/v1/access", &request("seen", "r1", json!({}))).1["reason"], "stale_view");

    let acknowledge = |role: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_runbound"));
        command.args(["ops", "acknowledge-gap", "--why", "accepted", "--url", &instance.url]);
        command.env("RUNBOUND_TOKEN", token(role)).env("NO_PROXY", "*").output().unwrap()
    };
    assert!(String::from_utf8(acknowledge("reader").stderr).unwrap().contains("needs the role operator"));
    trial.expect("unseen", "orphaned");
    assert!(acknowledge("operator").status.success());
    assert_eq!(api.ask(&request("seen", "r2", json!({})))["allowed"], true);
    instance.await_metric("runbound_source_gap", 0.0);
    let actions = trial.tail("audit").await_of("operator_action", 1);
    let detail = actions[0]["detail"].as_str().unwrap();
    assert!(detail.starts_with("operator acknowledged the gap at ") && detail.ends_with(": accepted"), "{detail}");
    trial.finish();
}

fn anew_grants(detail: &str) -> impl Iterator<Item = Value> {
    (0..if detail == RECREATED { 20 } else { 0 }).map(|number| granted(&format!("anew-{number}")))
}

const RECREATED: &str = "the topic was re-created";
const OVERTAKEN: &str = "had reached offset 1, and goes on at 2";

#[test]
fn retention_that_overtakes_a_running_instance_is_a_gap() {
    assert_gap(false, |trial| destroy_records(trial, FRAGILE), OVERTAKEN);
}

#[test]
#[ignore = "slow"]
fn retention_that_overtakes_a_stopped_instance_is_a_gap() {
    assert_gap(true, |trial| destroy_records(trial, FRAGILE), OVERTAKEN);
}

#[test]
#[ignore = "slow"]
fn records_destroyed_after_the_groups_offsets_expired_are_a_gap() {
    let destroy = |trial: &Trial| {
        destroy_records(trial, FRAGILE);
        expire_offsets(trial);
    };
    assert_gap(true, destroy, OVERTAKEN);
}

#[test]
#[ignore = "slow"]
fn a_topic_that_is_recreated_under_a_running_instance_is_a_gap() {
    assert_gap(false, recreate, RECREATED);
}

#[test]
#[ignore = "slow"]
fn a_topic_that_is_recreated_while_runbound_is_stopped_is_a_gap() {
    assert_gap(true, recreate, RECREATED);
}

#[test]
#[ignore = "slow"]
fn expired_offsets_are_no_gap_if_only_records_that_were_read_are_gone() {
    let mut trial = with_fragile_source();
    let mut instance = trial.start("a");
    trial.begin_live(FRAGILE, "seen");
    trial.await_timers();
    assert!(instance.stop().success());
    destroy_records(&trial, FRAGILE);
    expire_offsets(&trial);
    trial.begin_live(FRAGILE, "later");
    let instance = trial.start("a");
    assert_no_gap(&trial.finish());
    assert!(!instance.log().contains("the source lacks records"));
}

#[test]
#[ignore = "slow"]
fn a_first_start_on_a_week_of_history_revokes_what_ended_and_nothing_else() {
    let mut trial = with_fragile_source();
    let at = |minutes_ago: u64| {
        humantime::format_rfc3339_seconds(SystemTime::now() - Duration::from_secs(minutes_ago * 60)).to_string()
    };
    let dated = |mut event: Value, minutes_ago| {
        event["time"] = at(minutes_ago).into();
        event
    };
    trial.send(FRAGILE, [dated(started("older-than-retention"), 20_000)]);
    destroy_records(&trial, FRAGILE);
    trial.grant_live("older-than-retention");

    let (mut lifecycle, mut grants, mut last_words) = (Vec::new(), Vec::new(), Vec::new());
    for minute in (30..7 * 24 * 60).rev() {
        let run = format!("past-{minute}");
        let terms = json!({"actor_id": "user-1", "task_expires_at": at(minute - 20)});
        lifecycle.push(dated(event("run.started", &run, terms), minute));
        if minute % 100 == 0 {
            // Its deadline has long passed, and what moved it comes at the very end of the backlog.
            let moved = event("run.reauthorized", &run, json!({"task_expires_at": "2100-01-01T00:00:00Z"}));
            last_words.push(dated(moved, minute - 10));
            trial.keep_live(&run);
        } else if minute % 100 == 1 {
            trial.expect(&run, "task_expired");
        } else {
            trial.expect(&run, "run_completed");
            lifecycle.push(dated(completed(&run), minute - 10));
        }
        grants.push(dated(granted(&run), minute - 1));
    }
    trial.send(GRANTS, grants);
    trial.send(LIFECYCLE, lifecycle.into_iter().chain(last_words));
    let pair = ["a", "b"].map(|name| trial.launch(name));
    await_balance(&pair.each_ref());
    trial.await_flow();
    let deployment = trial.finish();
    deployment.tail("audit").await_of("history_truncated", 1);
    assert_no_gap(&deployment);
}

#[test]
fn records_over_the_limits_are_refused_within_a_memory_cap() {
    let deployment = Deployment::new("[[sources]]\ntopic = '{prefix}.large'\nroles = ['orchestrator']");
    let name = deployment.topic("large");
    let topic = NewTopic::new(&name, 1, TopicReplication::Fixed(1)).set("max.message.bytes", "40000000");
    wait(deployment.kafka.admin.create_topics([&topic], &AdminOptions::new())).unwrap()[0].as_ref().unwrap();
    // The cap also counts each thread's stack, used or not.
    let instance = deployment.launch_under(&["prlimit", "--data=536870912", "--stack=2097152"], "a");
    instance.await_ready();

    let start = |field: &str, value: String| format!(r#"{{"type":"run.started","run_id":"r","{field}":{value}}}"#);
    let quoted = |length| format!("\"{}\"", "x".repeat(length));
    let list = |length, count: usize| format!("[{}\"\"]", (quoted(length) + ",").repeat(count - 1));
    let refused = [
        (start("purpose", quoted(20_000_000)), "larger than 8 MiB"),
        ("[".repeat(1_000_000), "not "),
        (start("roles", "[".repeat(500_000) + &"]".repeat(500_000)), "roles"),
        (start("roles", list(0, 500_000)), "at most 10000 entries"),
        (start("roles", list(4000, 500)), "roles"),
        (start("actor_id", quoted(4097)), "at most 4096 bytes"),
    ];
    // The largest that is taken still fits the journal, on top of a record that is nearly full.
    let taken = start("roles", list(4000, 130));
    let producer: BaseProducer = deployment.kafka.config().set("message.max.bytes", "40000000").create().unwrap();
    let ending = completed("r").to_string();
    for value in refused.iter().map(|(value, _)| value).chain([&taken, &taken, &taken, &ending]) {
        producer.send(BaseRecord::<(), _>::to(&name).payload(value)).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(TIMEOUT).unwrap();
    deployment.send(GRANTS, [granted("r")]);

    assert_eq!(deployment.tail("commands").await_revocations(1)["ref-r"], "run_completed");
    let mut rejections = deployment.tail("rejected").await_of("record.rejected", refused.len());
    rejections.sort_by_key(|data| data["offset"].as_u64());
    assert_eq!(rejections.len(), refused.len());
    for (data, (_, cause)) in rejections.iter().zip(refused) {
        assert!(data["cause"].as_str().unwrap().contains(cause), "{data}");
    }
}

#[test]
#[ignore = "slow"]
fn nothing_is_lost_or_read_twice_when_a_trickle_begins_and_ends_the_gathering_of_records() {
    let deployment = Deployment::new("");
    let (instance, mut runs) = (deployment.start("a"), 0);
    let mut trickle = |pause, until: &str| {
        eventually(until, || {
            for _ in 0..50 {
                runs += 1;
                let run = format!("run-{runs}");
                for (source, event) in
                    [(LIFECYCLE, started(&run)), (GRANTS, granted(&run)), (LIFECYCLE, completed(&run))]
                {
                    let (topic, value) = (deployment.topic(source), event.to_string());
                    deployment.kafka.producer.send_result(FutureRecord::<(), _>::to(&topic).payload(&value)).unwrap();
                    sleep(pause);
                }
            }
            instance.log().contains(until).then_some(())
        });
    };
    trickle(Duration::from_micros(500), r#""gathers":true"#);
    trickle(Duration::from_millis(20), r#""gathers":false"#);
    assert_eq!(deployment.tail("commands").await_revocations(runs).len(), runs);
    instance.await_metric("runbound_source_events_total", 3.0 * runs as f64);
    assert_eq!(instance.metric("runbound_source_gap"), 0.0);
}
