//! `webhook`: the revoke command, posted and signed to Standard Webhooks.

use anyhow::Result;
use async_trait::async_trait;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use secrecy::ExposeSecret;
use sha2::Sha256;

use super::driver::{Attempt, Driver, Fault, Verdict};
use super::guard::Prefixes;
use super::http::Endpoint;
use super::secret::Secret;
use crate::config::{ProviderSettings, WebhookSettings};
use crate::model::{Outcome, Time};

const SHORTEST_KEY_BYTES: usize = 24;

pub(super) struct Webhook {
    endpoint: Endpoint,
    secret: Secret,
    prefixes: Option<Prefixes>,
}

impl Webhook {
    pub fn new(provider: &ProviderSettings, settings: &WebhookSettings) -> Result<Self> {
        Ok(Self {
            endpoint: Endpoint::new(provider, "url", &settings.url)?,
            secret: Secret::new("secret", &settings.secret_file, &settings.secret_env)?,
            prefixes: settings.prefixes.as_deref().map(Prefixes::of_names).transpose()?,
        })
    }

    /// One signature for each key in the secret, so that a receiver can change keys without a gap.
    fn signatures(&self, id: &str, timestamp: i64, body: &[u8]) -> Result<String, Fault> {
        let sign = |key: &str| {
            let key = BASE64_STANDARD_NO_PAD.decode(key.trim_start_matches("whsec_").trim_end_matches('=')).ok();
            let mac = Hmac::<Sha256>::new_from_slice(&key.filter(|key| key.len() >= SHORTEST_KEY_BYTES)?).ok()?;
            let signature = mac.chain_update(format!("{id}.{timestamp}.")).chain_update(body).finalize();
            Some(format!("v1,{}", BASE64_STANDARD.encode(signature.into_bytes())))
        };
        let signatures: Option<Vec<_>> = self.secret.read()?.expose_secret().split_whitespace().map(sign).collect();
        let malformed = "the secret must be whsec_ and at least 24 bytes in base64, as from `openssl rand -base64 32`";
        Ok(signatures.ok_or_else(|| Fault::unavailable(malformed))?.join(" "))
    }
}

#[async_trait]
impl Driver for Webhook {
    async fn revoke(&self, attempt: &mut Attempt<'_>) -> Result<Verdict, Fault> {
        if let Some(prefixes) = &self.prefixes {
            prefixes.admit(attempt.reference())?;
        }
        let revocation = attempt.revocation();
        // Signed afresh each time, since receivers reject an old timestamp.
        let timestamp = Time::now().micros() / 1_000_000;
        let request = (self.endpoint.request(Method::POST, []))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", revocation.command_id.as_str())
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", self.signatures(&revocation.command_id, timestamp, &revocation.command)?)
            .body(revocation.command.clone());
        let reply = self.endpoint.send(request).await?;
        match reply.fault("delivery", "") {
            _ if reply.status.is_success() => Ok(Verdict::Final(Outcome::Delivered)),
            // Receivers also say this of a credential that they do not know, which must not hold up the rest.
            fault if reply.status == 404 => Err(Fault::Permanent(fault.to_string())),
            fault => Err(fault),
        }
    }

    /// The standard has no ping, so this shows only that the receiver can be reached.
    async fn check(&self) -> Result<String, Fault> {
        self.signatures("", 0, &[])?;
        let reply = self.endpoint.send(self.endpoint.request(Method::OPTIONS, [])).await?;
        if matches!(reply.status.as_u16(), 300..400 | 410 | 502..=504) {
            return Err(reply.fault("OPTIONS", ""));
        }
        Ok(format!("the secret is well formed and the receiver answers (HTTP {} to OPTIONS)", reply.status.as_u16()))
    }
}
