//! Operator actions. Each is journalled with who took it and why.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::auth::Caller;
use super::limits::read_json;
use super::{Api, Problem};
use crate::config::TokenRole;
use crate::formats::redact;
use crate::model::{Entry, Note, Operation};

#[derive(Deserialize, ToSchema)]
pub struct Justification {
    why: String,
}

#[derive(Serialize, ToSchema)]
pub struct Journalled {
    /// The name of the caller's token.
    by: String,
}

type Answer = Result<(StatusCode, Json<Journalled>), Problem>;

async fn journal(api: &Api, caller: &Caller, why: &str, action: Operation) -> Answer {
    if why.trim().is_empty() {
        return Err(Problem::bad_request("`why` is empty"));
    }
    let by = &caller.token.name;
    api.node()?.append([&Entry::Operation { by: by.clone(), why: Note::new(&redact(why)), action }]).await?;
    Ok((StatusCode::ACCEPTED, Json(Journalled { by: by.to_string() })))
}

/// Accept that source records were destroyed unread
///
/// Opens the gate again, and lets grants be revoked as orphans again. Needs the `operator` role.
#[utoipa::path(post, path = "/v1/ops/acknowledge-gap", request_body = Justification, responses((status = 202, description = "Journalled", body = Journalled)))]
pub async fn acknowledge_gap(State(api): State<Arc<Api>>, caller: Caller, body: Body) -> Answer {
    caller.needs_one_of(&[TokenRole::Operator])?;
    let Justification { why } = read_json(body).await?;
    journal(&api, &caller, &why, Operation::AcknowledgeGap).await
}
