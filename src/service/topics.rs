//! runbound's own topics.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tracing::warn;

use crate::config::Settings;
use crate::kafka::{Admin, Connection, EmbeddedBroker, TopicInfo, TopicSpec};

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

fn specs(connection: &Connection, settings: &Settings, shards: u32) -> [TopicSpec; 6] {
    let names = &connection.names;
    let retention = Duration::from(settings.rules.audit_retention);
    // Kafka frees whole segments, so none may stay open for long beside the retention.
    let segment_ms = (retention / 4).clamp(Duration::from_secs(10), WEEK).as_millis().to_string();
    let spec = |name: &String, partitions, config: &[(&'static str, &str)]| {
        // A replica that has fallen behind would, as leader, forget acknowledged records.
        let config = [&[("unclean.leader.election.enable", "false"), ("segment.ms", &segment_ms)], config].concat();
        TopicSpec {
            name: name.clone(),
            partitions,
            config: config.into_iter().map(|(key, value)| (key, value.to_owned())).collect(),
        }
    };
    // Only runbound trims these, behind a checkpoint.
    let stored = [
        ("cleanup.policy", "delete"),
        ("retention.ms", "-1"),
        ("retention.bytes", "-1"),
        ("segment.bytes", "134217728"),
        ("max.message.bytes", "1048588"),
        ("message.timestamp.type", "LogAppendTime"),
    ];
    let retention = retention.as_millis().to_string();
    let published = [("cleanup.policy", "delete"), ("retention.ms", retention.as_str()), ("retention.bytes", "-1")];
    [
        spec(&names.journal, shards, &stored),
        spec(&names.checkpoints, shards, &stored),
        spec(&names.cursors, 1, &[("cleanup.policy", "compact"), ("segment.bytes", "1048576")]),
        spec(&names.commands, shards, &published),
        spec(&names.audit, 1, &published),
        spec(&names.rejected, 1, &published),
    ]
}

pub fn create_embedded(broker: &EmbeddedBroker, connection: &Connection, settings: &Settings) -> Result<()> {
    for spec in specs(connection, settings, settings.kafka.shards) {
        broker.create_topic(&spec.name, spec.partitions)?;
    }
    settings.sources.iter().try_for_each(|source| broker.create_topic(&source.topic, 1))
}

/// Creates the topics that are missing, and describes the journal. The outer error is worth a retry; the inner is not.
pub fn prepare(admin: &Admin, connection: &Connection, settings: &Settings) -> Result<Result<TopicInfo>> {
    let names = &connection.names;
    let all = specs(connection, settings, 0).map(|spec| spec.name);
    let all = all.each_ref().map(String::as_str);
    let mut found = admin.describe(&all)?;
    let shards = found
        .get(&names.journal)
        .and_then(|journal| journal.as_ref().ok())
        .map_or(settings.kafka.shards, |journal| journal.partitions);
    let is_missing = |spec: &TopicSpec| !found.get(&spec.name).is_some_and(Result::is_ok);
    let missing: Vec<_> = specs(connection, settings, shards).into_iter().filter(is_missing).collect();
    if !missing.is_empty() {
        admin.create(&missing)?;
        found = admin.describe(&all)?;
    }
    let mut take = |name: &str| {
        found.remove(name).unwrap_or(Err(String::new())).map_err(|why| anyhow!("the topic {name} is not there: {why}"))
    };
    let [journal, checkpoints, others @ ..] = all.map(&mut take);
    let (journal, checkpoints) = (journal?, checkpoints?);
    others.into_iter().try_for_each(|topic| topic.map(drop))?;
    Ok(check_shards(&journal, &checkpoints, connection).map(|()| journal))
}

/// Topics may be made beforehand, or changed later, by someone who does not know what rests on their settings.
pub fn warn_of_settings(admin: &Admin, connection: &Connection, settings: &Settings) -> Result<()> {
    let [journal, checkpoints, cursors, ..] = specs(connection, settings, 0);
    let relied_on = [journal, checkpoints, cursors];
    for (spec, actual) in relied_on.iter().zip(admin.settings_of(&relied_on.each_ref().map(|spec| &*spec.name))?) {
        for (key, wanted) in spec.config.iter().filter(|(key, _)| !key.starts_with("segment.")) {
            if let Some(value) = actual.get(*key).filter(|value| *value != wanted) {
                warn!("the topic {} has {key}={value}, and runbound relies on {wanted}", spec.name);
            }
        }
    }
    Ok(())
}

fn check_shards(journal: &TopicInfo, checkpoints: &TopicInfo, connection: &Connection) -> Result<()> {
    let names = &connection.names;
    ensure!(
        journal.partitions == checkpoints.partitions,
        "{} has {} partitions and {} has {}; the number of shards is fixed when they are created",
        names.journal,
        journal.partitions,
        names.checkpoints,
        checkpoints.partitions
    );
    Ok(())
}
