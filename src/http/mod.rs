//! The HTTP API. Any instance answers for any run, by asking the shard's owner where it must.

mod access;
mod auth;
mod authzen;
mod events;
mod health;
mod hooks;
mod limits;
mod openapi;
mod ops;
mod peers;
mod problem;
mod runs;
mod server;

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};

pub use self::auth::Tokens;
pub use self::openapi::document as openapi_document;
use self::peers::Peers;
use self::problem::Problem;
pub use self::server::Server;
use crate::config::HttpSettings;
use crate::service::{Node, Service, Unavailable};

/// What every handler shares.
pub struct Api {
    service: Arc<Service>,
    tokens: Tokens,
    peers: Peers,
    scheme: &'static str,
    in_flight: tokio::sync::Semaphore,
}

impl Api {
    fn node(&self) -> Result<&Arc<Node>, Unavailable> {
        self.service.node().ok_or(Unavailable::Journal)
    }
}

pub fn router(service: Arc<Service>, tokens: Tokens, settings: &HttpSettings) -> Result<Router> {
    let in_flight = tokio::sync::Semaphore::new(limits::MAX_CALLS);
    let api =
        Arc::new(Api { service, tokens, peers: Peers::new(settings)?, scheme: server::scheme(settings), in_flight });
    let guarded = Router::new()
        .route("/v1/events", post(events::publish))
        .route("/v1/hooks/{name}", post(hooks::deliver).get(hooks::verify))
        .route("/v1/access", post(access::ask))
        .route("/v1/runs", get(runs::list))
        .route("/v1/runs/{*run_id}", get(runs::read))
        .route("/v1/revocations", get(runs::list_revocations))
        .route("/v1/ops/acknowledge-gap", post(ops::acknowledge_gap))
        .route("/v1/openapi.json", get(openapi::serve))
        .route(authzen::EVALUATION, post(authzen::evaluation))
        .route(authzen::EVALUATIONS, post(authzen::evaluations))
        .route("/.well-known/authzen-configuration", get(authzen::configuration))
        .layer(from_fn_with_state(api.clone(), limits::enforce));
    Ok(guarded
        .merge(health::routes())
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the route takes another method")
        })
        .with_state(api))
}
