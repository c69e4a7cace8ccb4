//! The KV version 2 engine, where a broker keeps the tokens that can only be revoked by value.

use anyhow::Result;
use reqwest::StatusCode;
use secrecy::SecretString;
use serde_json::{Value, json};

use super::client::{Vault, mount_path};
use crate::config::{ProviderSettings, VaultKvSettings};
use crate::providers::driver::Fault;
use crate::providers::guard::{Folders, Tags};

/// Vault keeps 10 versions unless told otherwise.
const MOST_VERSIONS_DESTROYED: u64 = 1000;

pub(in crate::providers) struct Kv {
    vault: Vault,
    mount: String,
    folders: Folders,
}

/// The latest version at a path. It has no `Debug`, so it cannot be logged.
pub(in crate::providers) struct Entry {
    pub version: u64,
    record: Value,
}

impl Entry {
    pub fn secret(&self, field: &str) -> Option<SecretString> {
        self.record["data"][field].as_str().filter(|value| !value.is_empty()).map(Into::into)
    }

    pub fn tags(&self) -> Tags<'_> {
        let tag =
            |name| self.record["data"][name].as_str().or(self.record["metadata"]["custom_metadata"][name].as_str());
        Tags { run_id: tag("run_id"), family: tag("family") }
    }
}

impl Kv {
    pub fn new(provider: &ProviderSettings, settings: &VaultKvSettings) -> Result<Self> {
        Ok(Self {
            vault: Vault::new(provider, &settings.vault)?,
            mount: mount_path(&settings.mount, "secret").into(),
            folders: Folders::new(&settings.prefixes)?,
        })
    }

    /// None if nothing was stored there, or the latest version was deleted.
    pub async fn read(&self, path: &str) -> Result<Option<Entry>, Fault> {
        self.folders.admit(path)?;
        let answer = self.vault.get(&format!("{}/data/{path}", self.mount)).await?;
        // A missing mount is a 404 too, but one with an error, and a proxy's is not JSON.
        let body = &answer.reply.body;
        if answer.reply.status == StatusCode::NOT_FOUND && (body["errors"] == json!([]) || body["data"].is_object()) {
            return Ok(None);
        }
        let record = answer.success()?["data"].take();
        let version = record["metadata"]["version"].as_u64();
        let version = version.ok_or_else(|| Fault::unavailable("`vault.mount` is not a KV version 2 engine"))?;
        Ok(Some(Entry { version, record }))
    }

    /// By version, so that whatever has been written since survives.
    pub async fn destroy_up_to(&self, path: &str, version: u64) -> Result<(), Fault> {
        let versions: Vec<_> = (version.saturating_sub(MOST_VERSIONS_DESTROYED) + 1..=version).collect();
        let path = format!("{}/destroy/{path}", self.mount);
        self.vault.post(&path, json!({ "versions": versions })).await?.success().map(drop)
    }

    pub async fn check(&self) -> Result<(), Fault> {
        for folder in self.folders.iter() {
            let [data, destroy] = ["data", "destroy"].map(|action| format!("{}/{action}/{folder}*", self.mount));
            self.vault.require(&[(&data, "read"), (&destroy, "update")]).await?;
            self.read(&format!("{folder}runbound-check")).await?;
        }
        Ok(())
    }

    pub async fn keep_alive(&self) -> Result<(), Fault> {
        self.vault.session().await.map(drop)
    }
}
