//! Tries Kafka and each provider with the settings that `serve` would use, and changes nothing.

use anyhow::{Context, Result, anyhow};

use crate::config::{ProviderSettings, Settings};
use crate::kafka::{Admin, Connection};
use crate::providers::Lane;

/// What was tried, and what was found or how to mend it.
pub type Checked = (String, Result<String>);

pub fn kafka(settings: &Settings) -> Vec<Checked> {
    try_kafka(settings).unwrap_or_else(|error| vec![("kafka".into(), Err(error))])
}

fn try_kafka(settings: &Settings) -> Result<Vec<Checked>> {
    let connection = Connection::new(&settings.kafka)?;
    let journal = connection.names.journal.as_str();
    let sources = settings.sources.iter().map(|source| source.topic.as_str());
    let topics = Admin::new(&connection)?
        .describe(&sources.clone().chain([journal]).collect::<Vec<_>>())
        .map_err(|error| anyhow!("{error:#}; check `kafka.brokers` and `kafka.options`"))?;
    let partitions = |name: &str| match topics.get(name).context("the brokers did not describe it")? {
        Ok(topic) => Ok(topic.partitions),
        Err(why) => Err(anyhow!("{why}")),
    };
    let cluster = match partitions(journal) {
        Ok(shards) => format!("reached; {journal} has {shards} shards"),
        Err(why) => format!("reached; `serve` will try to create {journal} ({why})"),
    };
    let source = |name| match partitions(name) {
        Ok(count) => Ok(format!("exists, with {count} partition{}", if count == 1 { "" } else { "s" })),
        Err(why) => Err(anyhow!("{why}; create it, let runbound read it, or change `sources`")),
    };
    Ok([("kafka".into(), Ok(cluster))]
        .into_iter()
        .chain(sources.map(|name| (format!("source {name}"), source(name))))
        .collect())
}

pub async fn provider(name: String, settings: ProviderSettings) -> Checked {
    let found = match Lane::new(&name, &settings) {
        Ok(Some(lane)) => lane.check().await,
        Ok(None) => Ok("served by the command topic, and confirmed by grant.revoked".into()),
        Err(error) => Err(error),
    };
    (format!("provider {name} ({})", <&str>::from(&settings.driver)), found)
}
