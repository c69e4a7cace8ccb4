//! Replays files of events, merged by arrival.

use std::collections::VecDeque;
use std::io::{BufReader, Read};

use anyhow::{Context, Result};

use crate::config::{SourceSettings, as_utf8};
use crate::engine::{Cluster, Effects};
use crate::formats::{Decoded, Decoder, Input, JsonRecords};
use crate::model::{Entry, Event, Finding, Place, Rejection, Rules, Span, Text, Time};

/// Takes what a replay produces.
pub trait Report: Effects {
    fn rejection(&mut self, time: Time, rejection: &Rejection);
    /// Nobody reads the output any more.
    fn is_closed(&self) -> bool;
}

pub struct EventFile {
    name: Text,
    records: JsonRecords<BufReader<Box<dyn Read>>>,
    decoder: Decoder,
    /// The events of the latest record, each with its arrival.
    ready: VecDeque<(Time, Event)>,
    last_arrival: Option<Time>,
}

impl EventFile {
    pub fn new(name: &str, bytes: impl Read + 'static, source: SourceSettings) -> Self {
        let text: Box<dyn Read> = Box::new(as_utf8(bytes));
        let records = JsonRecords::new(BufReader::with_capacity(64 * 1024, text));
        Self { name: name.into(), records, decoder: Decoder::new(source), ready: VecDeque::new(), last_arrival: None }
    }

    /// The arrival of its next event, unless the file is at its end.
    fn peek(&mut self, report: &mut impl Report) -> Result<Option<Time>> {
        while self.ready.is_empty() {
            let next = self.records.next_record().with_context(|| format!("cannot read {}", self.name))?;
            let Some((line, record)) = next else { return Ok(None) };
            let place = || Place::File { file: self.name.clone(), line };
            let mut take = |decoded| match decoded {
                Decoded::Event { event, recorded } => {
                    let unstated = || self.last_arrival.map_or_else(Time::now, |last| last + Span::from_seconds(0.001));
                    let arrival =
                        recorded.or(event.time).unwrap_or_else(unstated).max(self.last_arrival.unwrap_or(Time::MIN));
                    self.last_arrival = Some(arrival);
                    self.ready.push_back((arrival, event));
                }
                Decoded::Rejected(cause) => report.rejection(Time::now(), &Rejection { place: place(), cause }),
                Decoded::Finding(finding) => report.finding(Time::now(), &Finding { place: Some(place()), ..finding }),
                Decoded::Ignored(_) => {}
            };
            match record {
                Ok(value) => self.decoder.decode(Input { value, ..Input::default() }, &mut take),
                Err(cause) => take(Decoded::Rejected(cause)),
            }
        }
        Ok(self.ready.front().map(|(arrival, _)| *arrival))
    }
}

/// The clock stops at the last arrival, or at `until`. Of events that arrive together, the earlier file's goes first.
pub fn replay_files(
    mut files: Vec<EventFile>,
    rules: &Rules,
    until: Option<Time>,
    report: &mut impl Report,
) -> Result<()> {
    let mut cluster = Cluster::new(1, rules);
    while !report.is_closed() {
        let mut first = None;
        for (number, file) in files.iter_mut().enumerate() {
            first = first.into_iter().chain(file.peek(report)?.map(|arrival| (arrival, number))).min();
        }
        let Some((_, number)) = first.filter(|(arrival, _)| until.is_none_or(|until| *arrival <= until)) else { break };
        let (arrival, event) = files[number].ready.pop_front().expect("it was peeked");
        cluster.apply(arrival, Entry::Event(event), report);
    }
    if let Some(until) = until {
        cluster.advance(until, report);
    }
    Ok(())
}
