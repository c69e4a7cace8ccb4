//! `POST /v1/events`

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use percent_encoding::percent_decode;
use serde::Serialize;
use tracing::warn;
use utoipa::ToSchema;

use super::auth::Caller;
use super::limits::read_body;
use super::problem::Rejected;
use super::{Api, Problem};
use crate::config::TokenRole;
use crate::formats::{self, Decoded, Decoder, Input};
use crate::model::{self, Entry, Event, Finding, Place};
use crate::service::{Node, Unavailable};
use crate::telemetry::Throttle;

const JOURNAL_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, ToSchema)]
pub struct Published {
    /// Events now in the journal.
    accepted: usize,
    /// Events of a type that runbound does not know.
    ignored: usize,
}

/// What a body held.
#[derive(Default)]
pub struct Intake {
    pub events: Vec<Event>,
    pub rejected: Vec<Rejected>,
    pub ignored: usize,
    findings: Vec<Finding>,
}

impl Intake {
    pub async fn of(caller: &str, decoder: &Mutex<Decoder>, input: Input<'_>) -> Result<Self, Problem> {
        static OUTAGES: Throttle = Throttle::new();
        let mut intake = Self::default();
        loop {
            let decoded = decoder.lock().decode(input, &mut |decoded| intake.take(caller, decoded));
            match decoded {
                Ok(()) => return Ok(intake),
                Err(formats::Unavailable::Fetching) => tokio::time::sleep(Duration::from_millis(5)).await,
                Err(formats::Unavailable::Outage(cause)) => {
                    if OUTAGES.allows() {
                        warn!(caller, "a body cannot be decoded now: {cause}");
                    }
                    return Err(Problem::unavailable("the schema or key that the body needs cannot be fetched now"));
                }
            }
        }
    }

    fn take(&mut self, caller: &str, decoded: Decoded) {
        match decoded {
            Decoded::Event { event, .. } => {
                self.events.push(Event {
                    caller: Some(Box::new(model::Caller { name: caller.into(), ticket: None })),
                    ..event
                });
            }
            Decoded::Rejected(cause) => {
                self.rejected.push(Rejected { index: self.events.len() + self.rejected.len() + self.ignored, cause });
            }
            Decoded::Ignored(_) => self.ignored += 1,
            Decoded::Finding(finding) => {
                self.findings.push(Finding { place: Some(Place::Http { caller: caller.into() }), ..finding })
            }
        }
    }

    pub fn report(&mut self, node: &Node) {
        for (outcome, count) in
            [("accepted", self.events.len()), ("ignored", self.ignored), ("rejected", self.rejected.len())]
        {
            node.metrics.records.with_label_values(&["http", outcome]).inc_by(count as u64);
        }
        self.findings.drain(..).for_each(|finding| node.report(&finding));
    }

    /// Returns once the journal has every event.
    pub async fn journal(&mut self, node: &Node) -> Result<usize, Unavailable> {
        self.report(node);
        let entries: Vec<_> = self.events.drain(..).map(Entry::Event).collect();
        tokio::time::timeout(JOURNAL_PATIENCE, node.append(&entries)).await.unwrap_or(Err(Unavailable::Journal))?;
        Ok(entries.len())
    }
}

/// CloudEvents' HTTP headers, under their Kafka names.
pub fn attributes(headers: &HeaderMap) -> Vec<(String, Vec<u8>)> {
    let attributes = headers.iter().filter_map(|(name, value)| match name.as_str().strip_prefix("ce-") {
        Some(attribute) => Some((format!("ce_{attribute}"), percent_decode(value.as_bytes()).collect())),
        None => (name == CONTENT_TYPE).then(|| (name.to_string(), value.as_bytes().to_vec())),
    });
    attributes.collect()
}

pub fn borrowed(attributes: &[(String, Vec<u8>)]) -> Vec<(&str, &[u8])> {
    attributes.iter().map(|(name, value)| (name.as_str(), value.as_slice())).collect()
}

/// Publish events
///
/// Takes a flat event, a CloudEvent in structured or binary mode, or an array. It answers only once the journal has
/// them. Sending an event twice does no harm. Needs a source role; each event needs the role of its type.
#[utoipa::path(post, path = "/v1/events", request_body = serde_json::Value, responses(
    (status = 202, description = "Journalled", body = Published),
    (status = 400, description = "Some were rejected. The others were journalled", body = Problem, content_type = "application/problem+json"),
))]
pub async fn publish(
    State(api): State<Arc<Api>>,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Published>), Problem> {
    caller.needs_one_of(&[TokenRole::Orchestrator, TokenRole::Identity, TokenRole::Broker])?;
    let (value, attributes) = (read_body(body).await?, attributes(&headers));
    if value.trim_ascii().is_empty() && !headers.contains_key("ce-type") {
        return Err(Problem::bad_request("the body is empty"));
    }
    let input = Input { value: &value, headers: &borrowed(&attributes), timestamp: None };
    let mut intake = Intake::of(&caller.token.name, &caller.token.decoder, input).await?;
    // One bad event must not cost a batch its terminal events.
    let accepted = intake.journal(api.node()?).await?;
    let Some(first) = intake.rejected.first() else {
        return Ok((StatusCode::ACCEPTED, Json(Published { accepted, ignored: intake.ignored })));
    };
    let mut problem = Problem::bad_request(&first.cause);
    intake.rejected.truncate(1000);
    (problem.accepted, problem.rejected) = (Some(accepted), intake.rejected);
    Err(problem)
}
