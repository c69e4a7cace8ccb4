//! Watches a shard being replayed, and makes a row of each credential once its story is complete.

use std::collections::VecDeque;

use anyhow::Result;

use super::row::Row;
use crate::audit::text::name_event;
use crate::engine::{Closure, CredentialRecord, Effects, Engine, Locator, Notice, Settled};
use crate::model::{Body, Command, Entry, EventType, Finding, Grounds, Position, Span, Text, Time};

/// Past this, the oldest row goes out with what is known by then.
const MAX_WAITING_ROWS: usize = 100_000;

struct Closing {
    locator: Locator,
    grounds: Option<Grounds>,
    evidence: String,
    arrival: Time,
}

/// The part of the entry in hand that would show a credential to be dead.
enum Proof {
    None,
    Report { id: Option<Text>, source: Option<Text> },
    EarlierReport,
    Driver,
    Operator(String),
}

pub struct Collector<'a> {
    max_exposure: Span,
    take: &'a mut dyn FnMut(Row) -> Result<()>,
    failure: Result<()>,
    in_hand: (Time, Position, Proof),
    closed: Vec<Closing>,
    /// Topics are read side by side, so a confirmation can overtake its run's start or end. These wait for the rest.
    waiting: VecDeque<(Closing, CredentialRecord)>,
}

impl<'a> Collector<'a> {
    pub fn new(max_exposure: Span, take: &'a mut dyn FnMut(Row) -> Result<()>) -> Self {
        let in_hand = (Time::MIN, Position::default(), Proof::None);
        Self { max_exposure, take, failure: Ok(()), in_hand, closed: Vec::new(), waiting: VecDeque::new() }
    }

    pub fn is_well(&self) -> bool {
        self.failure.is_ok()
    }

    fn hand_on(&mut self, row: Row) {
        if self.is_well() {
            self.failure = (self.take)(row);
        }
    }

    fn conclude(&mut self, Closing { grounds, evidence, arrival, .. }: Closing, mut credential: CredentialRecord) {
        credential.cause = grounds.map(|grounds| grounds.cause);
        self.hand_on(Row::new(credential, Some(evidence), arrival, self.max_exposure));
    }

    fn release(&mut self, engine: &Engine, until: Time) {
        while let Some((closing, known)) = {
            let is_full = self.waiting.len() > MAX_WAITING_ROWS;
            self.waiting.pop_front_if(|(closing, _)| is_full || closing.arrival <= until)
        } {
            let fresh = engine.credential(closing.locator).filter(|fresh| fresh.is_same_as(&known));
            self.conclude(closing, fresh.unwrap_or(known));
        }
    }

    fn evidence(&self, settled: &Settled<'_>) -> String {
        let (_, Position { partition, offset }, proof) = &self.in_hand;
        let is_by_rule = matches!(settled.closure, Closure::NothingToRevoke | Closure::Expired);
        let what = match if is_by_rule { &Proof::None } else { proof } {
            Proof::None => "decided by runbound".into(),
            Proof::Report { id, source } => name_event(EventType::GrantRevoked, id, source),
            Proof::EarlierReport => "reported after its grant.revoked".into(),
            Proof::Driver => format!("answer of {}", settled.provider),
            Proof::Operator(who_and_why) => who_and_why.clone(),
        };
        format!("{what} (journal {partition}:{offset})")
    }

    /// Adds the credentials that are still live or open at `end`.
    pub fn finish(mut self, engine: &Engine, end: Time) -> Result<()> {
        self.release(engine, Time::NEVER);
        engine.for_each_unclosed(|credential| self.hand_on(Row::new(credential, None, end, self.max_exposure)));
        self.failure
    }
}

impl Effects for Collector<'_> {
    fn command(&mut self, _: &Command<'_>) {}

    fn finding(&mut self, _: Time, _: &Finding) {}

    fn notice(&mut self, notice: Notice<'_>) {
        match notice {
            Notice::Applying { now, position, entry } => {
                let proof = match entry {
                    Entry::Event(event) => match event.body {
                        Body::GrantRevoked(_) => Proof::Report { id: event.id.clone(), source: event.source.clone() },
                        Body::GrantIssued(_) => Proof::EarlierReport,
                        _ => Proof::None,
                    },
                    Entry::Outcome(..) => Proof::Driver,
                    Entry::Operation { by, why, .. } => Proof::Operator(format!("{by}: {}", why.0)),
                    _ => Proof::None,
                };
                self.in_hand = (now, position, proof);
            }
            Notice::Settled(settled) => {
                let (locator, grounds, evidence) = (settled.locator, settled.grounds.cloned(), self.evidence(&settled));
                self.closed.push(Closing { locator, grounds, evidence, arrival: self.in_hand.0 });
            }
            Notice::Applied(engine) => {
                for closing in std::mem::take(&mut self.closed) {
                    match engine.credential(closing.locator) {
                        Some(known) if known.run_started_at.and(known.run_ended_at).is_some() => {
                            self.conclude(closing, known)
                        }
                        Some(known) => self.waiting.push_back((closing, known)),
                        None => {}
                    }
                }
                self.release(engine, engine.watermark() - engine.rules().settle);
            }
            _ => {}
        }
    }
}
