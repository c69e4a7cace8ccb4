//! Finds a record's writer schema by its framing: Confluent's prefix or header, or single-object encoding.

use std::fmt;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use apache_avro::rabin::Rabin;
use apache_avro::{Schema, Uuid};
use foldhash::HashMap;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::plan::Plan;
use super::registry::Registry;
use crate::config::{AvroSettings, SettingsPath, read_text};
use crate::formats::remote::Cache;
use crate::formats::{Failure, Input, header};

pub const SCHEMA_HEADER: &str = "__value_schema_id";
const SINGLE_OBJECT: [u8; 2] = [0xc3, 0x01];

macro_rules! event_schemas {
    ($($name:literal)*) => { [$(include_str!(concat!("../../../schemas/events/", $name, ".avsc"))),*] };
}

/// runbound's own schemas need no setting.
static PUBLISHED: LazyLock<Plans> = LazyLock::new(|| {
    let schemas = event_schemas! {
        "run.started" "run.heartbeat" "run.waiting" "run.cancelling" "run.resumed" "run.reauthorized"
        "run.completed" "run.failed" "run.cancelled" "run.abandoned" "actor.disabled" "actor.enabled"
        "role.changed" "consent.withdrawn" "authorization.revoked" "policy.changed" "incident.opened"
        "incident.closed" "grant.issued" "grant.used" "grant.revoked" "grant.revocation_failed" "access.requested"
        "renewal.failed" "family.registered" "family.rotated" "action.started" "action.confirmed"
    };
    schemas.into_iter().flat_map(|text| by_fingerprint(text).expect("the published schemas are valid")).collect()
});

type Plans = HashMap<SchemaKey, Arc<Plan>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaKey {
    Id(u32),
    Guid(Uuid),
    Fingerprint([u8; 8]),
}

pub enum Payload<'a> {
    Text(&'a [u8]),
    Avro(Arc<Plan>, &'a [u8]),
}

pub struct Schemas {
    local: Plans,
    /// A schema of JSON has no plan.
    registry: Option<Cache<SchemaKey, Option<Arc<Plan>>>>,
}

impl SchemaKey {
    /// The key that the bytes start with, and what follows it.
    pub fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        match bytes {
            [0, rest @ ..] => rest.split_first_chunk().map(|(id, rest)| (Self::Id(u32::from_be_bytes(*id)), rest)),
            [1, rest @ ..] => rest.split_first_chunk().map(|(guid, rest)| (Self::Guid(Uuid::from_bytes(*guid)), rest)),
            _ => {
                bytes.strip_prefix(&SINGLE_OBJECT)?.split_first_chunk().map(|(it, rest)| (Self::Fingerprint(*it), rest))
            }
        }
    }

    pub fn to_bytes(self) -> Vec<u8> {
        match self {
            Self::Id(id) => [&[0], &id.to_be_bytes()[..]].concat(),
            Self::Guid(guid) => [&[1], &guid.as_bytes()[..]].concat(),
            Self::Fingerprint(fingerprint) => [&SINGLE_OBJECT, &fingerprint[..]].concat(),
        }
    }

    pub fn of(schema: &Schema) -> Self {
        Self::Fingerprint(schema.fingerprint::<Rabin>().bytes.try_into().expect("a Rabin fingerprint has 8 bytes"))
    }
}

impl fmt::Display for SchemaKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(out, "id {id}"),
            Self::Guid(guid) => write!(out, "GUID {guid}"),
            Self::Fingerprint(fingerprint) => write!(out, "fingerprint {}", hex::encode(fingerprint)),
        }
    }
}

pub fn is_framed(bytes: &[u8]) -> bool {
    SchemaKey::split(bytes).is_some()
}

impl Schemas {
    pub fn new(settings: &AvroSettings) -> Result<Self> {
        let load = |file: &SettingsPath| {
            by_fingerprint(&read_text(file)?).with_context(|| format!("{} is not a whole Avro schema", file.display()))
        };
        let mut local = Plans::default();
        for file in &settings.schema_files {
            local.extend(load(file)?);
        }
        for (name, file) in &settings.schema_ids {
            let key = name.parse().map(SchemaKey::Id).or_else(|_| name.parse().map(SchemaKey::Guid)).ok();
            let [(_, plan), _] = load(file)?;
            local.insert(
                key.with_context(|| format!("`avro.schema_ids`: {name} is neither a number nor a GUID"))?,
                plan,
            );
        }
        let registry = Registry::new(settings)?.map(|registry| Cache::new(None, move |key| registry.plan(*key)));
        Ok(Self { local, registry })
    }

    #[inline]
    pub(in crate::formats) fn unframe<'a>(&mut self, input: Input<'a>) -> Result<Payload<'a>, Failure> {
        // A value whose schema is named in a header may start with any byte.
        let (key, datum) = match header(input.headers, SCHEMA_HEADER) {
            Some(named) => {
                let unreadable = || Failure::Rejected(format!("the header {SCHEMA_HEADER} holds no schema id or GUID"));
                (SchemaKey::split(named).ok_or_else(unreadable)?.0, input.value)
            }
            None => match SchemaKey::split(input.value) {
                Some(framed) => framed,
                None => return Ok(Payload::Text(input.value)),
            },
        };
        // JSON reads without its schema, and so without the registry.
        if datum.is_empty() || datum.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(datum).is_ok() {
            return Ok(Payload::Text(datum));
        }
        Ok(self.plan(key)?.map_or(Payload::Text(datum), |plan| Payload::Avro(plan, datum)))
    }

    fn plan(&mut self, key: SchemaKey) -> Result<Option<Arc<Plan>>, Failure> {
        let unknown = |advice| Failure::Rejected(format!("the Avro schema with the {key} is not known: {advice}"));
        match (self.local.get(&key), key, &mut self.registry) {
            (Some(plan), ..) => Ok(Some(plan.clone())),
            (None, SchemaKey::Fingerprint(_), _) => {
                PUBLISHED.get(&key).cloned().map(Some).ok_or_else(|| unknown("add its file to `avro.schema_files`"))
            }
            (None, _, Some(registry)) => registry.get(&key),
            (None, _, None) => Err(unknown("set `avro.registry_url` or `avro.schema_ids`")),
        }
    }
}

/// `apache-avro` lets logical types change a fingerprint and the specification does not, so a schema goes by both.
fn by_fingerprint(text: &str) -> Result<[(SchemaKey, Arc<Plan>); 2]> {
    let schema = Schema::parse_str(text)?;
    let plan = Arc::new(Plan::new(&schema, &[])?);
    let mut plain = serde_json::from_str(text)?;
    drop_logical_types(&mut plain);
    Ok([(SchemaKey::of(&Schema::parse(plain)?), plan.clone()), (SchemaKey::of(&schema), plan)])
}

fn drop_logical_types(schema: &mut Value) {
    match schema {
        Value::Array(members) => members.iter_mut().for_each(drop_logical_types),
        Value::Object(members) => {
            members.retain(|name, _| !matches!(name.as_str(), "logicalType" | "precision" | "scale" | "default"));
            members.values_mut().for_each(drop_logical_types);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;
    use crate::model::EventType;

    #[test]
    fn every_event_schema_is_built_in() {
        for event_type in EventType::VARIANTS {
            let file = format!("{}/schemas/events/{event_type}.avsc", env!("CARGO_MANIFEST_DIR"));
            let [(key, _), _] = by_fingerprint(&std::fs::read_to_string(file).unwrap()).unwrap();
            assert!(PUBLISHED.contains_key(&key), "{event_type}");
        }
    }
}
