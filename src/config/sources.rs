//! The `[[sources]]` and `[[hooks]]` settings: what to read, in which format, and what each may say.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde::de::{Error as _, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use strum::VariantArray;

use super::{Settings, SettingsPath};
use crate::model::{Role, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Format {
    #[default]
    Native,
    OpenLineage,
    Keycloak,
    Okta,
    Ssf,
    CdEvents,
    Tekton,
    A2a,
    Mapping(SettingsPath),
}

const NAMED_FORMATS: [(&str, Format); 9] = [
    ("native", Format::Native),
    // Avro is an encoding, which every format tells by its framing.
    ("avro", Format::Native),
    ("openlineage", Format::OpenLineage),
    ("keycloak", Format::Keycloak),
    ("okta", Format::Okta),
    ("ssf", Format::Ssf),
    ("cdevents", Format::CdEvents),
    ("tekton", Format::Tekton),
    ("a2a", Format::A2a),
];

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match NAMED_FORMATS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some((_, format)) => Ok(format),
            None if name.ends_with(".toml") => Ok(Self::Mapping(PathBuf::from(name).into())),
            None => Err(format!(
                "{name} is not a format: use {}, or a mapping file ending in .toml",
                NAMED_FORMATS.map(|(name, _)| name).join(", ")
            )),
        }
    }
}

impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let name = String::deserialize(from)?;
        match name.parse().map_err(D::Error::custom)? {
            Self::Mapping(_) => SettingsPath::deserialize(name.into_deserializer()).map(Self::Mapping),
            named => Ok(named),
        }
    }
}

impl Format {
    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Mapping(one), Self::Mapping(other)) => one.canonicalize().ok() == other.canonicalize().ok(),
            _ => self == other,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SourceSettings {
    /// For a hook, its name.
    #[serde(alias = "name")]
    pub topic: Text,
    pub format: Format,
    pub roles: Option<Vec<Role>>,
    /// Put before every run id, so that two orchestrators' ids cannot meet.
    pub run_id_prefix: Option<Text>,
    /// Taken off every event type, such as `com.example.`.
    pub type_prefix: Option<Text>,
    /// Whether an OpenLineage child ends with its parent.
    pub cascade: bool,
    pub actor: Option<ActorKey>,
    /// The providers that each of an identity system's clients stands for.
    pub clients: BTreeMap<String, Providers>,
    /// Changes when the identity system records a change that names no user.
    pub policy_id: Option<Text>,
    pub revoke_on: Vec<Occasion>,
    pub ssf: Option<SsfSettings>,
    /// What a hook's caller sends as its `Authorization` header.
    pub secret_file: Option<SettingsPath>,
    pub secret_env: Option<String>,
}

/// Which of a user's identifiers runs and grants give as `actor_id`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ActorKey {
    Id,
    Email,
    Username,
    ExternalId,
    Owner,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a provider's name, or a list of them")]
pub enum Providers {
    One(Text),
    Many(Vec<Text>),
}

impl Providers {
    pub fn names(&self) -> &[Text] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

/// Everyday happenings that revoke nothing unless a source says so.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    Logout,
    CredentialChange,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SsfSettings {
    pub issuer: String,
    pub audience: String,
    pub jwks_url: Option<String>,
    pub jwks_file: Option<SettingsPath>,
    pub ca_file: Option<SettingsPath>,
    #[serde(default)]
    pub allow_plaintext: bool,
    /// Takes bare claims, from a bridge that has checked their signature.
    #[serde(default)]
    pub allow_unsigned: bool,
    /// If set, an `iss_sub` subject must be of one of these.
    pub subject_issuers: Option<Vec<String>>,
}

impl SourceSettings {
    pub fn roles(&self) -> &[Role] {
        self.roles.as_deref().unwrap_or(match self.format {
            Format::OpenLineage | Format::Tekton | Format::A2a => &[Role::Orchestrator],
            Format::Keycloak | Format::Okta | Format::Ssf => &[Role::Identity],
            // Without the second, an incident could open and never close.
            Format::CdEvents => &[Role::Orchestrator, Role::Identity],
            Format::Native | Format::Mapping(_) => &[],
        })
    }

    pub fn has_secret(&self) -> bool {
        self.secret_file.is_some() || self.secret_env.is_some()
    }

    pub(super) fn validate(&self, is_hook: bool) -> Result<()> {
        let (kind, key) = if is_hook { ("hook", "hooks.name") } else { ("source", "sources.topic") };
        let name = &self.topic;
        ensure!(!name.is_empty(), "`{key}` is missing");
        ensure!(is_topic_name(name), "`{key}`: {name:?} may hold only letters, digits, dots, dashes and underscores");
        self.check(is_hook).with_context(|| format!("the {kind} {name}"))
    }

    fn check(&self, is_hook: bool) -> Result<()> {
        use ActorKey::*;
        // With no role its starts would be rejected, and its runs' grants revoked as orphans.
        ensure!(
            self.roles.is_some() || !self.roles().is_empty(),
            "it needs `roles`: any of orchestrator, identity and broker"
        );
        let format = &self.format;
        let identity = (matches!(format, Format::Keycloak | Format::Okta | Format::Ssf), "keycloak, okta and ssf");
        for (setting, is_set, (applies, formats)) in [
            ("cascade", self.cascade, (*format == Format::OpenLineage, "openlineage")),
            ("type_prefix", self.type_prefix.is_some(), (*format == Format::Native, "native events")),
            ("ssf", self.ssf.is_some(), (*format == Format::Ssf, "ssf")),
            ("clients", !self.clients.is_empty(), identity),
            ("policy_id", self.policy_id.is_some(), identity),
            ("revoke_on", !self.revoke_on.is_empty(), identity),
            ("secret_file` or `secret_env", self.has_secret(), (is_hook, "hooks")),
        ] {
            ensure!(applies || !is_set, "`{setting}` is for {formats} only");
        }
        let actor_keys: &[ActorKey] = match format {
            Format::Keycloak | Format::Okta => &[Id, Email, Username],
            Format::Ssf => &[Id, Email, ExternalId],
            Format::OpenLineage => &[Owner],
            _ => &[],
        };
        if let Some(key) = self.actor.filter(|key| !actor_keys.contains(key)) {
            bail!("`actor`: this format has no {key}");
        }
        let mut is_signed = false;
        if *format == Format::Ssf {
            let ssf = self.ssf.as_ref().context("it needs `ssf.issuer`, `ssf.audience` and `ssf.jwks_url`")?;
            let key_sets = usize::from(ssf.jwks_url.is_some()) + usize::from(ssf.jwks_file.is_some());
            ensure!(
                key_sets == 1 || key_sets == 0 && ssf.allow_unsigned,
                "set one of `ssf.jwks_url` and `ssf.jwks_file`"
            );
            is_signed = !ssf.allow_unsigned;
        }
        ensure!(
            !is_hook || is_signed || self.has_secret(),
            "it needs `secret_file` or `secret_env`, or anyone could call it"
        );
        Ok(())
    }
}

impl Settings {
    pub fn source_named(&self, name: &str) -> Option<&SourceSettings> {
        self.sources.iter().chain(&self.hooks).find(|source| source.topic == name)
    }

    /// For records that belong to no source, and may say anything. It follows the first source of its format.
    pub fn source_like(&self, format: Format) -> Result<SourceSettings> {
        let mut alike = self.sources.iter().chain(&self.hooks).filter(|source| source.format.is_same(&format));
        let first = alike.next().cloned().unwrap_or_default();
        ensure!(
            alike.all(|other| other.run_id_prefix == first.run_id_prefix),
            "the sources of this format differ in `run_id_prefix`, so name one by its topic, as in {}=FILE",
            first.topic
        );
        Ok(SourceSettings { topic: "".into(), format, roles: Some(Role::VARIANTS.into()), ..first })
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
