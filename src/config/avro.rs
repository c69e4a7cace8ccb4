//! The `[avro]` settings: where writer schemas come from, and whether commands are written in Avro.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::SettingsPath;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AvroSettings {
    /// A schema registry with Confluent's API.
    pub registry_url: Option<String>,
    pub user: Option<String>,
    pub password_file: Option<SettingsPath>,
    pub password_env: Option<String>,
    pub ca_file: Option<SettingsPath>,
    pub allow_plaintext: bool,
    /// Found by fingerprint, for single-object encoding.
    pub schema_files: Vec<SettingsPath>,
    /// Schema files by registry id or GUID. The registry is not asked for these.
    pub schema_ids: BTreeMap<String, SettingsPath>,
    /// Without it, commands are JSON.
    pub commands: Option<Framing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Framing {
    Confluent,
    ConfluentHeader,
    SingleObject,
}
