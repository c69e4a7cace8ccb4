//! The demo's provider: it issues tokens, guards one resource with them, and speaks enough of Vault's token API for
//! the real `vault-token` driver.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

/// Live tokens, by accessor.
type Tokens = Arc<Mutex<HashMap<String, Token>>>;

#[derive(Clone)]
pub struct Token {
    pub accessor: String,
    pub run_id: String,
    value: String,
}

pub struct Provider {
    url: String,
    tokens: Tokens,
    /// The driver needs a token of its own, which this provider does not check.
    token_file: NamedTempFile,
    runtime: Runtime,
}

#[derive(Deserialize)]
struct Named {
    accessor: String,
}

impl Provider {
    pub fn start() -> Result<Self> {
        let (runtime, tokens, mut token_file) = (Runtime::new()?, Tokens::default(), NamedTempFile::new()?);
        token_file.write_all(b"demo")?;
        let routes = Router::new()
            .route("/records", get(records))
            .route("/v1/auth/token/lookup-self", get(Json(json!({"data": {"accessor": "runbound"}}))))
            .route("/v1/auth/token/lookup-accessor", post(look_up))
            .route("/v1/auth/token/revoke-accessor", post(revoke));
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}", listener.local_addr()?);
        runtime.spawn(axum::serve(listener, routes.with_state(tokens.clone())).into_future());
        Ok(Self { url, tokens, token_file, runtime })
    }

    /// Its `[providers.NAME]` table.
    pub fn settings(&self) -> Value {
        json!({"kind": "vault-token", "url": self.url, "token_file": self.token_file.path()})
    }

    pub fn issue(&self, run_id: &str) -> Result<Token> {
        let (accessor, value) = (format!("accessor-of-{run_id}"), format!("{:x}", getrandom::u64()?));
        let token = Token { accessor, run_id: run_id.into(), value };
        self.tokens.lock().insert(token.accessor.clone(), token.clone());
        Ok(token)
    }

    /// Asks for the guarded resource over HTTP, as the run's worker would.
    pub fn call_with(&self, token: &Token) -> Result<StatusCode> {
        let request = reqwest::Client::builder().no_proxy().build()?.get(format!("{}/records", self.url));
        Ok(self.runtime.block_on(async { request.bearer_auth(&token.value).send().await })?.status())
    }
}

async fn records(State(tokens): State<Tokens>, headers: HeaderMap) -> StatusCode {
    let shown = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
    let is_live = tokens.lock().values().any(|token| shown == Some(&token.value));
    if is_live { StatusCode::OK } else { StatusCode::FORBIDDEN }
}

async fn look_up(State(tokens): State<Tokens>, Json(named): Json<Named>) -> (StatusCode, Json<Value>) {
    match tokens.lock().get(&named.accessor) {
        Some(token) => (StatusCode::OK, Json(json!({"data": {"meta": {"run_id": token.run_id}}}))),
        None => (StatusCode::BAD_REQUEST, Json(json!({"errors": ["invalid accessor"]}))),
    }
}

async fn revoke(State(tokens): State<Tokens>, Json(named): Json<Named>) -> StatusCode {
    tokens.lock().remove(&named.accessor);
    StatusCode::NO_CONTENT
}
