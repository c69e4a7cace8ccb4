//! The HTTP server.

mod health;

use std::sync::Arc;

use axum::Router;

use crate::service::Service;

pub fn router(service: Arc<Service>) -> Router {
    health::routes().with_state(service)
}
