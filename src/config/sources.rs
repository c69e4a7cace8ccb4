//! The `[[sources]]` settings: which topics to read, in which format, and what each may say.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::model::{Role, Text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, strum::EnumString, strum::VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    #[default]
    Native,
    OpenLineage,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceSettings {
    pub topic: Text,
    #[serde(default)]
    pub format: Format,
    pub roles: Option<Vec<Role>>,
    /// Put before every run id, so that two orchestrators' ids cannot meet.
    pub run_id_prefix: Option<Text>,
    /// Taken off every event type, such as `com.example.`.
    pub type_prefix: Option<Text>,
    /// Whether an OpenLineage child ends with its parent.
    #[serde(default)]
    pub cascade: bool,
}

impl SourceSettings {
    pub fn roles(&self) -> &[Role] {
        match (&self.roles, self.format) {
            (Some(roles), _) => roles,
            (None, Format::OpenLineage) => &[Role::Orchestrator],
            (None, Format::Native) => &[],
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let topic = &self.topic;
        ensure!(is_topic_name(topic), "`sources.topic`: {topic:?} is not a Kafka topic name");
        // With no role its starts would be rejected, and its runs' grants revoked as orphans.
        ensure!(
            self.roles.is_some() || !self.roles().is_empty(),
            "the source {topic} needs `roles`: any of orchestrator, identity and broker"
        );
        ensure!(
            !self.cascade || self.format == Format::OpenLineage,
            "the source {topic}: `cascade` is for openlineage only"
        );
        Ok(())
    }
}

pub(super) fn is_topic_name(name: &str) -> bool {
    (1..=249).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

pub(super) fn defaults() -> Vec<SourceSettings> {
    let source = |(topic, role): (&str, Role)| SourceSettings {
        topic: topic.into(),
        roles: Some(vec![role]),
        ..Default::default()
    };
    [
        ("run.lifecycle", Role::Orchestrator),
        ("authorization.changes", Role::Identity),
        ("credential.grants", Role::Broker),
    ]
    .map(source)
    .into()
}
