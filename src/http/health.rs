//! The routes that need no token. They name no run or person.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;

use super::Api;

pub fn routes() -> Router<Arc<Api>> {
    Router::new().route("/healthz", get(alive)).route("/readyz", get(ready)).route("/metrics", get(metrics))
}

/// Whether the process is up
#[utoipa::path(get, path = "/healthz", security(), responses((status = 200, description = "It is", body = String)))]
async fn alive() -> &'static str {
    "ok\n"
}

/// Whether this instance's shards are restored and caught up
#[utoipa::path(get, path = "/readyz", security(), responses(
    (status = 200, description = "They are", body = String),
    (status = 503, description = "What it waits for", body = String),
))]
async fn ready(State(api): State<Arc<Api>>) -> impl IntoResponse {
    match api.service.readiness() {
        Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", security(), responses((status = 200, description = "Text format", body = String)))]
async fn metrics(State(api): State<Arc<Api>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], api.service.render_metrics())
}
