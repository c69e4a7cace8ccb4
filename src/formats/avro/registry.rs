//! A schema registry with Confluent's API. Only its own word that it has no such schema rejects a record.

use std::sync::Arc;

use anyhow::{Result, ensure};
use reqwest::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracing::warn;

use super::plan::Plan;
use super::schemas::SchemaKey;
use crate::config::{AvroSettings, read_secret};
use crate::formats::Failure;
use crate::formats::remote::{RETRY_AFTER, Server};
use crate::telemetry::Throttle;

const SCHEMA_NOT_FOUND: u64 = 40403;
const SUBJECT_OR_VERSION_NOT_FOUND: [u64; 2] = [40401, 40402];
const MAX_REFERENCES: usize = 200;

pub struct Registry(Server);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    schema: String,
    /// Absent for Avro.
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
pub struct Registered {
    pub id: u32,
    pub guid: Option<String>,
}

impl Registry {
    pub fn new(settings: &AvroSettings) -> Result<Option<Self>> {
        let Some(url) = &settings.registry_url else { return Ok(None) };
        let (file, variable) = (settings.password_file.as_ref(), settings.password_env.as_deref());
        ensure!(settings.user.is_some() || file.is_none() && variable.is_none(), "a password needs `avro.user`");
        let login = settings.user.clone().map(|user| read_secret("avro.password", file, variable).map(|it| (user, it)));
        let server = Server::new("avro.registry_url", url, settings.ca_file.as_ref(), settings.allow_plaintext)?;
        Ok(Some(Self(server.with_login(login.transpose()?))))
    }

    /// `None` for a schema of JSON.
    pub(super) fn plan(&self, key: SchemaKey) -> Result<Option<Arc<Plan>>, Failure> {
        let (route, name) = match key {
            SchemaKey::Id(id) => ("ids", id.to_string()),
            SchemaKey::Guid(guid) => ("guids", guid.to_string()),
            SchemaKey::Fingerprint(_) => unreachable!("a registry has no look-up by fingerprint"),
        };
        let rejected = |what: &str| Failure::Rejected(format!("the schema with the {key} {what}"));
        let stored: Stored =
            self.call(&["schemas", route, &name], None)?.ok_or_else(|| rejected("is not in the registry"))?;
        match stored.schema_type.as_deref() {
            None | Some("AVRO") => {}
            Some("JSON") => return Ok(None),
            Some(_) => return Err(rejected("is neither Avro nor JSON")),
        }
        let mut references = Vec::new();
        self.gather(&stored, &mut Vec::new(), &mut references, &rejected)?;
        let plan =
            Plan::parse(&stored.schema, &references).map_err(|error| rejected(&format!("is not valid: {error}")))?;
        Ok(Some(plan.into()))
    }

    /// Adds each schema that `stored` refers to, once, after those that it refers to in turn.
    fn gather(
        &self,
        stored: &Stored,
        seen: &mut Vec<Reference>,
        schemas: &mut Vec<String>,
        rejected: &dyn Fn(&str) -> Failure,
    ) -> Result<(), Failure> {
        for reference in stored.references.iter().flatten() {
            if seen.contains(reference) {
                continue;
            }
            if seen.len() == MAX_REFERENCES {
                return Err(rejected(&format!("has more than {MAX_REFERENCES} references")));
            }
            seen.push(reference.clone());
            let path = ["subjects", &reference.subject, "versions", &reference.version.to_string()];
            let referred: Stored =
                self.call(&path, None)?.ok_or_else(|| rejected("refers to one that is not in the registry"))?;
            self.gather(&referred, seen, schemas, rejected)?;
            schemas.push(referred.schema);
        }
        Ok(())
    }

    /// Tries until it succeeds.
    pub(super) fn register(&self, subject: &str, schema: &str) -> Registered {
        let throttle = Throttle::new();
        loop {
            let registered = self.call(&["subjects", subject, "versions"], Some(&json!({ "schema": schema })));
            match registered.and_then(|it| it.ok_or_else(|| self.0.outage("does not create subjects"))) {
                Ok(registered) => return registered,
                Err(cause) if throttle.allows() => warn!("cannot register {subject}: {cause}; trying again"),
                Err(_) => {}
            }
            std::thread::sleep(RETRY_AFTER);
        }
    }

    /// A bare 404 is a wrong URL or a proxy, and so an outage.
    fn call<T: DeserializeOwned>(&self, path: &[&str], body: Option<&Value>) -> Result<Option<T>, Failure> {
        let (status, reply) = self.0.call(path, body)?;
        let code = reply["error_code"].as_u64().unwrap_or_default();
        if status == StatusCode::NOT_FOUND && (code == SCHEMA_NOT_FOUND || SUBJECT_OR_VERSION_NOT_FOUND.contains(&code))
        {
            return Ok(None);
        }
        let advice = match status.as_u16() {
            401 | 403 => "check `avro.user` and its password",
            409 => "the subject holds a schema that ours cannot follow",
            500.. | 429 => "the schema registry is in trouble",
            _ => "check `avro.registry_url`",
        };
        let value = status.is_success().then(|| T::deserialize(reply).ok()).flatten();
        value.map(Some).ok_or_else(|| {
            self.0.outage(&format!("answered HTTP {} for /{}: {advice}", status.as_u16(), path.join("/")))
        })
    }
}
