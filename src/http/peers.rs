//! Calls to the instance that owns a shard.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Bytes;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderName, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::auth::Caller;
use crate::config::{HttpSettings, read_text};
use crate::service::{ShardCell, Unavailable};
use crate::telemetry::Throttle;

pub const FORWARDED: HeaderName = HeaderName::from_static("runbound-forwarded");
/// Longer than the owner itself waits for a decision.
const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Peers {
    client: reqwest::Client,
    trouble: Throttle,
}

/// The owner's answer, whatever its status.
pub struct Relayed {
    pub status: StatusCode,
    body: Bytes,
}

impl Peers {
    pub fn new(settings: &HttpSettings) -> Result<Self> {
        // Callers' tokens go with these calls, so they take no detour.
        let mut client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        if let Some(file) = &settings.tls_ca_file {
            let authorities =
                reqwest::Certificate::from_pem_bundle(read_text(file)?.as_bytes()).context("`http.tls_ca_file`")?;
            client = client.tls_certs_only(authorities);
        }
        let client = client.timeout(TIMEOUT).pool_idle_timeout(super::server::IDLE_TIME / 2).build()?;
        Ok(Self { client, trouble: Throttle::new() })
    }

    /// A GET if there is no body, else a POST.
    pub async fn ask_owner(
        &self,
        shard: &ShardCell,
        caller: &Caller,
        path: &str,
        body: Option<Bytes>,
    ) -> Result<Relayed, Unavailable> {
        let owner = shard.owner().filter(|_| !caller.is_forwarded).ok_or(Unavailable::Shard)?;
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let request = self.client.request(method, format!("{}{path}", owner.trim_end_matches('/')));
        let request =
            request.header(AUTHORIZATION, &caller.authorization).header(FORWARDED, "1").body(body.unwrap_or_default());
        let answer = async {
            let response = request.send().await?;
            Ok(Relayed { status: response.status(), body: response.bytes().await? })
        };
        let answer: reqwest::Result<Relayed> = answer.await;
        let trouble = match &answer {
            Ok(relayed) => {
                (relayed.status == StatusCode::UNAUTHORIZED).then(|| "its `http.tokens` differ from ours".to_owned())
            }
            Err(error) => Some(anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default()),
        };
        match trouble {
            None => answer.map_err(|_| Unavailable::Shard),
            Some(why) => {
                if self.trouble.allows() {
                    warn!(owner, "cannot pass a call on to the shard's owner: {why}");
                }
                Err(Unavailable::Shard)
            }
        }
    }
}

impl Relayed {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Unavailable> {
        serde_json::from_slice(&self.body).ok().filter(|_| self.status.is_success()).ok_or(Unavailable::Shard)
    }
}

impl IntoResponse for Relayed {
    fn into_response(self) -> Response {
        let media = if self.status.is_success() { "application/json" } else { "application/problem+json" };
        (self.status, [(CONTENT_TYPE, media)], self.body).into_response()
    }
}
