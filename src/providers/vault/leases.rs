//! `vault-lease`: a dynamic secret, by its lease id.

use anyhow::Result;
use async_trait::async_trait;
use serde_json::json;

use super::client::Vault;
use crate::config::{ProviderSettings, VaultLeaseSettings};
use crate::model::Outcome;
use crate::providers::driver::{Attempt, Driver, Fault, Verdict};
use crate::providers::guard::Folders;

const LOOKUP: &str = "sys/leases/lookup";
const REVOKE: &str = "sys/leases/revoke";

pub(in crate::providers) struct Leases {
    vault: Vault,
    folders: Folders,
    confirm: bool,
}

impl Leases {
    pub fn new(provider: &ProviderSettings, settings: &VaultLeaseSettings) -> Result<Self> {
        let vault = Vault::new(provider, &settings.vault)?;
        Ok(Self { vault, folders: Folders::new(&settings.prefixes)?, confirm: settings.confirm })
    }

    /// A lease with no time left still counts: Vault keeps it until its engine has revoked the secret.
    async fn exists(&self, lease: &str) -> Result<bool, Fault> {
        Ok(self.vault.post(LOOKUP, json!({ "lease_id": lease })).await?.found("invalid lease")?.is_some())
    }

    /// Synchronous, because Vault gives up on a queued revocation after a few tries.
    async fn end(&self, lease: &str) -> Result<(), Fault> {
        match self.vault.post(REVOKE, json!({ "lease_id": lease, "sync": true })).await {
            Ok(answer) => answer.success().map(drop),
            // Vault has just answered the lookup, so it is this lease's backend that hangs. Other leases can go on.
            Err(fault) => Err(Fault::Transient(fault.to_string())),
        }
    }
}

#[async_trait]
impl Driver for Leases {
    async fn revoke(&self, attempt: &mut Attempt<'_>) -> Result<Verdict, Fault> {
        let lease = attempt.reference();
        self.folders.admit(lease)?;
        if self.exists(lease).await? {
            attempt.saw_live().await?;
            self.end(lease).await?;
            if self.exists(lease).await? {
                return Err(Fault::Transient("Vault accepted the revocation, but still has the lease".into()));
            }
        }
        // The AWS engine drops an STS lease and leaves its keys working.
        let proves_death = self.confirm && !lease.contains("/sts/");
        Ok(if attempt.seen_live && !proves_death { Verdict::Final(Outcome::Delivered) } else { attempt.gone() })
    }

    async fn check(&self) -> Result<String, Fault> {
        self.vault.require(&[(LOOKUP, "update"), (REVOKE, "update")]).await?;
        Ok("logged in; may look up and revoke leases".into())
    }

    async fn keep_alive(&self) -> Result<(), Fault> {
        self.vault.session().await.map(drop)
    }
}
