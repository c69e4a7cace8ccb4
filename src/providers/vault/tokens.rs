//! `vault-token`: a token, by its accessor.

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};

use super::client::Vault;
use crate::config::{ProviderSettings, Untagged, VaultTokenSettings};
use crate::model::Holder;
use crate::providers::driver::{Attempt, Driver, Fault, Verdict};
use crate::providers::guard::Tags;

const LOOKUP: &str = "auth/token/lookup-accessor";
const REVOKE: &str = "auth/token/revoke-accessor";

pub(in crate::providers) struct Tokens {
    vault: Vault,
    untagged: Untagged,
}

impl Tokens {
    pub fn new(provider: &ProviderSettings, settings: &VaultTokenSettings) -> Result<Self> {
        Ok(Self { vault: Vault::new(provider, &settings.vault)?, untagged: settings.untagged })
    }

    async fn look_up(&self, accessor: &str) -> Result<Option<Value>, Fault> {
        self.vault.post(LOOKUP, json!({ "accessor": accessor })).await?.found("invalid accessor")
    }

    /// Vault lets whoever may revoke one accessor revoke them all, so this is the only guard.
    async fn admit(&self, token: &Value, holder: &Holder) -> Result<(), Fault> {
        let ours = self.vault.session().await?;
        if token["policies"].as_array().is_some_and(|policies| policies.iter().any(|policy| policy == "root")) {
            return Err(Fault::refused("it is a root token"));
        }
        if token["accessor"] == ours.accessor {
            return Err(Fault::refused("it is runbound's own token"));
        }
        let tags = Tags { run_id: token["meta"]["run_id"].as_str(), family: token["meta"]["family"].as_str() };
        if tags.admit(holder)? {
            Ok(())
        } else if self.untagged == Untagged::Refuse {
            Err(Fault::refused("it has no `meta.run_id` or `meta.family`, and `untagged` is \"refuse\""))
        } else if !ours.entity_id.is_empty() && token["entity_id"] == ours.entity_id {
            Err(Fault::refused("it is an untagged token of runbound's own identity"))
        } else {
            Ok(())
        }
    }
}

#[async_trait]
impl Driver for Tokens {
    async fn revoke(&self, attempt: &mut Attempt<'_>) -> Result<Verdict, Fault> {
        let accessor = attempt.reference();
        let Some(token) = self.look_up(accessor).await? else { return Ok(attempt.gone()) };
        self.admit(&token, attempt.holder()).await?;
        attempt.saw_live().await?;
        let answer = self.vault.post(REVOKE, json!({ "accessor": accessor })).await?;
        // Two racing revocations can both work, and one still be told this.
        if !answer.says(400, "token not found") {
            answer.success()?;
        }
        match self.look_up(accessor).await? {
            None => Ok(attempt.gone()),
            Some(_) => Err(Fault::Transient("Vault accepted the revocation, but still has the token".into())),
        }
    }

    async fn check(&self) -> Result<String, Fault> {
        self.vault.require(&[(LOOKUP, "update"), (REVOKE, "update")]).await?;
        Ok("logged in; may look up and revoke tokens".into())
    }

    async fn keep_alive(&self) -> Result<(), Fault> {
        self.vault.session().await.map(drop)
    }
}
