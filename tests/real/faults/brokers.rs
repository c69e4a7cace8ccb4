//! Brokers that die, in a cluster of three, or whose disk fails.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread::sleep;
use std::time::Duration;

use rdkafka::admin::{AdminOptions, AlterConfig, ConfigSource, ResourceSpecifier};
use rdkafka::producer::FutureRecord;
use tempfile::TempDir;

use super::cluster::Cluster;
use super::load::HEARTBEAT_TIMEOUT;
use super::trial::{SERVING, Trial, settings};
use crate::support::*;

const OUTAGE: Duration = HEARTBEAT_TIMEOUT.saturating_add(Duration::from_secs(5));

/// Those that are set on the topic itself.
fn settings_of(kafka: &Kafka, topic: &str) -> BTreeMap<String, String> {
    let described = wait(kafka.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()));
    let entries = described.unwrap().remove(0).unwrap().entries.into_iter();
    let own = entries.filter(|entry| entry.source == ConfigSource::DynamicTopic);
    own.map(|entry| (entry.name, entry.value.unwrap())).collect()
}

fn under(fault: impl FnOnce(&mut Cluster, &mut Trial)) {
    let mut cluster = Cluster::of_three();
    let mut trial = Trial::of(Deployment::on(cluster.kafka(), &settings("")));
    let (first, second) = trial.start_pair();
    fault(&mut cluster, &mut trial);
    cluster.revive();
    trial.await_flow();
    let _deployment = trial.finish();
    for instance in [first, second] {
        instance.await_ready();
        assert_eq!(instance.metric("runbound_source_gap"), 0.0);
    }
}

#[test]
#[ignore = "slow"]
fn revocations_go_on_while_a_broker_is_dead() {
    under(|cluster, trial| {
        for topic in ["journal", "checkpoints", "cursors", "commands"].map(|name| trial.topic(name)) {
            let metadata = trial.kafka.admin.inner().fetch_metadata(Some(&topic), OUTAGE).unwrap();
            assert!(metadata.topics()[0].partitions().iter().all(|partition| partition.replicas().len() == 3));
            assert_eq!(settings_of(&trial.kafka, &topic)["min.insync.replicas"], "2");
        }
        for broker in [1, 2] {
            cluster.revive();
            cluster.end(broker, "KILL");
            trial.await_flow();
            trial.await_timers();
            // Shards move, so their owners must find the new leader of every checkpoint.
            let mut third = trial.start("c");
            eventually("a share of the shards", || (third.metric(SERVING) > 0.0).then_some(()));
            assert!(third.stop().success());
            trial.await_flow();
        }
    });
}

#[test]
#[ignore = "slow"]
fn no_run_is_taken_for_silent_when_the_whole_cluster_is_away_for_longer_than_its_timeout() {
    under(|cluster, _| {
        (0..3).for_each(|broker| cluster.end(broker, "KILL"));
        sleep(OUTAGE);
    });
}

#[test]
#[ignore = "slow"]
fn no_run_is_taken_for_silent_while_too_few_brokers_are_left_to_take_writes() {
    under(|cluster, _| {
        (1..3).for_each(|broker| cluster.end(broker, "TERM"));
        sleep(OUTAGE);
    });
}

/// Writes to one topic stall while commits and all else go on, and the instance ends with them still in its queue.
fn end_with_unacknowledged_writes_to(topic: &str) {
    let mut cluster = Cluster::of_three();
    let mut trial = Trial::of(Deployment::on(cluster.kafka(), &settings("")));
    let mut instance = trial.start("a");
    trial.await_flow();
    let topic = trial.topic(topic);
    let own = settings_of(&trial.kafka, &topic);
    let kept =
        own.iter().fold(AlterConfig::new(ResourceSpecifier::Topic(&topic)), |all, (key, value)| all.set(key, value));
    let altered = wait(trial.kafka.admin.alter_configs([&kept.set("min.insync.replicas", "3")], &AdminOptions::new()));
    altered.unwrap()[0].as_ref().unwrap();
    cluster.end(2, "TERM");
    (0..5).for_each(|_| trial.await_load());
    // It tries to checkpoint and commit, and gives up.
    assert!(instance.stop().success());

    cluster.revive();
    let _successor = trial.start("b");
    trial.finish();
}

#[test]
#[ignore = "slow"]
fn neither_a_commit_nor_a_checkpoint_runs_ahead_of_the_commands() {
    end_with_unacknowledged_writes_to("commands");
}

#[test]
#[ignore = "slow"]
fn a_source_offset_is_not_committed_ahead_of_the_journal() {
    end_with_unacknowledged_writes_to("journal");
}

#[test]
#[ignore = "slow"]
fn a_damaged_source_partition_holds_up_no_other_and_is_read_whole_once_it_is_mended() {
    let cluster = Cluster::start(TempDir::new().unwrap(), 1, "", "", &[]);
    let deployment = Deployment::on(cluster.kafka(), "");
    let runs: Vec<_> = (0..60).map(|number| format!("run-{number}")).collect();
    deployment.send(GRANTS, runs.iter().map(|run| granted(run)));
    let end = |partition, run: &str| {
        let (topic, value) = (deployment.topic(LIFECYCLE), completed(run).to_string());
        let record = FutureRecord::<(), _>::to(&topic).partition(partition).payload(&value);
        wait(deployment.kafka.producer.send_result(record).unwrap()).unwrap().unwrap();
    };
    let segment = format!("0.data/{}-0/{:020}.log", deployment.topic(LIFECYCLE), 0);
    let flip_a_bit = || {
        let file = File::options().read(true).write(true).open(cluster.folder.path().join(&segment)).unwrap();
        let mut byte = [0];
        file.read_exact_at(&mut byte, 80).unwrap();
        file.write_all_at(&[byte[0] ^ 1], 80).unwrap();
    };
    runs[..2].iter().for_each(|run| end(0, run));
    flip_a_bit();
    let instance = deployment.launch("a");
    instance.await_log("reading the source stopped");
    (1..).zip(&runs[2..]).for_each(|(number, run)| end(number % 2 + 1, run));

    let mut commands = deployment.tail("commands");
    assert_eq!(commands.await_revocations(58).len(), 58);
    assert_eq!(instance.get("/readyz").0, 503);
    let log = instance.log();
    let mut stops = log.lines().filter(|line| line.contains("reading the source stopped"));
    assert!(stops.all(|line| line.contains("CRC32C") && line.contains(r#""partition":0"#)), "{log}");
    flip_a_bit();
    commands.await_revocations(60);
    instance.await_ready();
}

#[test]
#[ignore = "slow"]
fn a_command_waits_out_a_brokers_pause() {
    let cluster = Cluster::start(TempDir::new().unwrap(), 1, "", "", &[]);
    let deployment = Deployment::on(cluster.kafka(), "");
    let mut instance = deployment.start("a");
    deployment.send(LIFECYCLE, [started("run"), completed("run")]);
    deployment.send(GRANTS, [granted("run")]);
    let mut commands = deployment.tail("commands");
    commands.await_revocations(1);
    assert!(instance.stop().success());

    cluster.signal(0, "STOP");
    let replayed = std::thread::scope(|scope| {
        let replay = scope.spawn(|| deployment.audit(&["replay"]));
        sleep(Duration::from_secs(7));
        cluster.signal(0, "CONT");
        replay.join().unwrap()
    });
    assert_eq!(replayed.exits(0).by_id(), commands.by_id);
}
