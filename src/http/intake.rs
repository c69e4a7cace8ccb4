//! From a call's body to events in the journal, for every route that takes events.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use percent_encoding::percent_decode;
use tracing::warn;

use super::Problem;
use super::limits::read_body;
use super::problem::Rejected;
use crate::formats::{self, Decoded, Decoder, Input};
use crate::model::{self, Entry, Event, Finding, Place};
use crate::service::{Node, Unavailable};
use crate::telemetry::Throttle;

const JOURNAL_PATIENCE: Duration = Duration::from_secs(5);

pub struct Posted {
    pub value: Bytes,
    /// CloudEvents' HTTP headers, under their Kafka names.
    pub attributes: Vec<(String, Vec<u8>)>,
}

impl Posted {
    pub async fn read(headers: &HeaderMap, body: Body) -> Result<Self, Problem> {
        let attributes = headers.iter().filter_map(|(name, value)| match name.as_str().strip_prefix("ce-") {
            Some(attribute) => Some((format!("ce_{attribute}"), percent_decode(value.as_bytes()).collect())),
            None => (name == CONTENT_TYPE).then(|| (name.to_string(), value.as_bytes().to_vec())),
        });
        Ok(Self { attributes: attributes.collect(), value: read_body(body).await? })
    }

    pub fn has_type_in_header(&self) -> bool {
        self.attributes.iter().any(|(name, _)| name == "ce_type")
    }

    /// In binary mode the headers alone can be an event.
    pub fn is_empty(&self) -> bool {
        self.value.trim_ascii().is_empty() && !self.has_type_in_header()
    }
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
    pub async fn of(caller: &str, decoder: &Mutex<Decoder>, posted: &Posted) -> Result<Self, Problem> {
        static OUTAGES: Throttle = Throttle::new();
        let headers: Vec<_> = posted.attributes.iter().map(|(name, value)| (name.as_str(), value.as_slice())).collect();
        let input = Input { value: &posted.value, headers: &headers, timestamp: None };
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
                    ..*event
                });
            }
            Decoded::Rejected(cause) => {
                self.rejected.push(Rejected { index: self.events.len() + self.rejected.len() + self.ignored, cause });
            }
            Decoded::Ignored(_) => self.ignored += 1,
            Decoded::Finding(finding) => {
                self.findings.push(Finding { place: Some(Place::Http { caller: caller.into() }), ..*finding })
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
        let entries: Vec<_> = self.events.drain(..).map(|event| Entry::Event(event.into())).collect();
        tokio::time::timeout(JOURNAL_PATIENCE, node.append(&entries)).await.unwrap_or(Err(Unavailable::Journal))?;
        Ok(entries.len())
    }
}
