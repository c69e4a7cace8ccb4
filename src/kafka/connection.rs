//! What every client shares: where the brokers are, how to log in, and the options that users may not change.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};
use secrecy::{ExposeSecret, SecretString};
use tracing::{debug, warn};

use crate::config::{KafkaSettings, read_secret};
use crate::telemetry::Throttle;

pub(super) const PRODUCER_GUARANTEES: &[(&str, &str)] = &[
    // Repeats are dropped by a high-water mark, so no record may overtake or outlive an earlier one that failed.
    ("enable.idempotence", "true"),
    ("enable.gapless.guarantee", "true"),
    ("message.timeout.ms", "0"),
    ("acks", "all"),
    // A broker takes any sequence from a producer that it does not know. If it refuses one request and, having become
    // the leader meanwhile, takes the next, librdkafka reports both as written.
    ("max.in.flight.requests.per.connection", "1"),
    // Java's partitioner, so that consumers can tell where a run's commands are.
    ("partitioner", "murmur2_random"),
    ("allow.auto.create.topics", "false"),
    ("delivery.report.only.error", "false"),
];

pub(super) const CONSUMER_GUARANTEES: &[(&str, &str)] = &[
    // An offset is committed only once what it led to is acknowledged.
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // Any other value would skip destroyed records without a word.
    ("auto.offset.reset", "error"),
    ("check.crcs", "true"),
    ("enable.partition.eof", "false"),
    ("allow.auto.create.topics", "false"),
    // The newer protocol leaves the session timeout to the broker, at 45 s or more.
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "cooperative-sticky"),
];

/// Set for each client apart, or other names for those above.
const RESERVED: &[&str] = &[
    "bootstrap.servers",
    "metadata.broker.list",
    "group.id",
    "group.instance.id",
    "isolation.level",
    "transactional.id",
    "request.required.acks",
    "delivery.timeout.ms",
    "auto.commit.enable",
    "retries",
    "max.in.flight",
    "message.send.max.retries",
    "test.mock.num.brokers",
];

/// runbound's own topics and groups.
#[derive(Clone, Debug)]
pub struct Names {
    pub journal: String,
    pub checkpoints: String,
    pub cursors: String,
    pub commands: String,
    pub audit: String,
    pub rejected: String,
    pub shards_group: String,
    pub intake_group: String,
}

#[derive(Clone)]
pub struct Connection {
    pub brokers: String,
    pub names: Names,
    /// The brokers are librdkafka's mock cluster.
    pub embedded: bool,
    options: BTreeMap<String, SecretString>,
}

impl Connection {
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let mut options = BTreeMap::new();
        flatten("", &settings.options.clone().into_iter().collect(), &mut options);
        for key in options.keys() {
            let name = key.trim_prefix("topic.");
            let fixed = PRODUCER_GUARANTEES.iter().chain(CONSUMER_GUARANTEES).map(|(name, _)| name);
            ensure!(
                !fixed.chain(RESERVED).any(|fixed| *fixed == name),
                "`kafka.options`: runbound relies on its own `{key}`"
            );
        }
        if settings.password_file.is_some() || settings.password_env.is_some() {
            let password =
                read_secret("kafka.password", settings.password_file.as_ref(), settings.password_env.as_deref())?;
            let is_oauth = options.contains_key("sasl.oauthbearer.client.id");
            options.insert(if is_oauth { "sasl.oauthbearer.client.secret" } else { "sasl.password" }.into(), password);
        }
        let name = |suffix| format!("{}.{suffix}", settings.prefix);
        let names = Names {
            journal: name("journal"),
            checkpoints: name("checkpoints"),
            cursors: name("cursors"),
            commands: name("commands"),
            audit: name("audit"),
            rejected: name("rejected"),
            shards_group: name("shards"),
            intake_group: name("intake"),
        };
        Ok(Self { brokers: settings.brokers.clone(), names, embedded: false, options })
    }

    /// The user's options win over `tuning`, and cannot name any of `fixed`.
    pub(super) fn client<X: ClientContext, T: FromClientConfigAndContext<X>>(
        &self,
        tuning: &[(&str, &str)],
        fixed: &[(&str, &str)],
        context: X,
    ) -> Result<T> {
        let common = [
            ("bootstrap.servers", self.brokers.as_str()),
            ("client.id", "runbound"),
            ("socket.nagle.disable", "true"),
            ("socket.keepalive.enable", "true"),
            ("retry.backoff.ms", "10"),
            ("reconnect.backoff.max.ms", "1000"),
            ("enable.metrics.push", "false"),
        ];
        let users = self.options.iter().map(|(key, value)| (key.as_str(), value.expose_secret()));
        let mut config = ClientConfig::new();
        for (key, value) in common.into_iter().chain(tuning.iter().copied()).chain(users).chain(fixed.iter().copied()) {
            config.set(key, value);
        }
        config.create_with_context(context).map_err(|error| match error {
            // Its own message ends with the value, which may be a password.
            KafkaError::ClientConfig(_, description, key, _) => anyhow!("`kafka.options`: `{key}`: {description}"),
            other => anyhow!("`kafka.options`: {other}"),
        })
    }
}

/// In TOML an unquoted `security.protocol` is a table within a table.
fn flatten(prefix: &str, table: &toml::Table, into: &mut BTreeMap<String, SecretString>) {
    for (key, value) in table {
        let key = format!("{prefix}{key}");
        match value {
            toml::Value::Table(inner) => flatten(&format!("{key}."), inner, into),
            toml::Value::String(text) => drop(into.insert(key, text.as_str().into())),
            other => drop(into.insert(key, other.to_string().into())),
        }
    }
}

/// Sends librdkafka's complaints to the log. It retries by itself, and repeats them for every client and attempt.
#[derive(Default)]
pub(super) struct Logger {
    pub last_error: Mutex<String>,
}

impl ClientContext for Logger {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        debug!(facility, "librdkafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        static THROTTLE: Throttle = Throttle::new();
        // "All brokers are down" follows the error that says why.
        if error.rdkafka_error_code() != Some(rdkafka::types::RDKafkaErrorCode::AllBrokersDown) {
            reason.clone_into(&mut self.last_error.lock());
            if THROTTLE.allows() {
                warn!("Kafka: {reason}");
            }
        }
    }
}

impl ConsumerContext for Logger {}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::Settings;
    use crate::kafka::Admin;

    fn error_of(options: &str) -> String {
        let settings = Settings::parse(&format!("[kafka.options]\n{options}"), Path::new(""), &[]).unwrap();
        Connection::new(&settings.kafka).and_then(|connection| Admin::new(&connection)).err().unwrap().to_string()
    }

    #[test]
    fn options_that_would_break_a_guarantee_are_refused_however_they_are_spelled() {
        for options in
            ["acks = 1", "max.in.flight = 5", "auto.offset.reset = 'latest'", "'topic.request.required.acks' = 0"]
        {
            assert!(error_of(options).contains("runbound relies on its own"), "{options}");
        }
    }

    #[test]
    fn a_misspelled_option_is_named_without_its_value() {
        let error = error_of("'sasl.pasword' = 'hunter2'");
        assert!(error.contains("sasl.pasword") && !error.contains("hunter2"), "{error}");
    }
}
