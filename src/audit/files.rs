//! Replays files of events, merged by arrival.

use std::collections::VecDeque;

use anyhow::Result;

use crate::engine::{Cluster, Effects, LOOKAHEAD};
use crate::formats::{Decoded, RecordFile};
use crate::model::{Entry, Event, Finding, Rejection, Rules, Span, Time};

/// Takes what a replay produces.
pub trait Report: Effects {
    fn rejection(&mut self, time: Time, rejection: &Rejection);
    /// Nobody reads the output any more.
    fn is_closed(&self) -> bool;
}

/// Gathers events, since reading a run of them and then applying it keeps each one's code and rows in the cache.
struct Player<'a, R> {
    cluster: Cluster,
    waiting: Vec<(Time, Entry)>,
    report: &'a mut R,
}

impl<R: Report> Player<'_, R> {
    /// The report, once it has had all that earlier events lead to.
    fn catch_up(&mut self) -> &mut R {
        self.cluster.apply_all(&mut self.waiting, self.report);
        self.report
    }

    fn play(&mut self, mut files: Vec<EventFile>, until: Time) -> Result<()> {
        while !self.report.is_closed() {
            let mut first = None;
            for (number, file) in files.iter_mut().enumerate() {
                first = first.into_iter().chain(file.peek(self)?.map(|arrival| (arrival, number))).min();
            }
            let Some((_, number)) = first.filter(|(arrival, _)| *arrival <= until) else { break };
            let (arrival, event) = files[number].ready.pop_front().expect("it was peeked");
            self.waiting.push((arrival, Entry::Event(event)));
            if self.waiting.len() == LOOKAHEAD {
                self.catch_up();
            }
        }
        Ok(())
    }
}

struct EventFile {
    records: RecordFile,
    /// The events of the latest record, each with its arrival.
    ready: VecDeque<(Time, Box<Event>)>,
    last_arrival: Option<Time>,
}

impl EventFile {
    fn new(records: RecordFile) -> Self {
        Self { records, ready: VecDeque::new(), last_arrival: None }
    }

    /// The arrival of its next event, unless the file is at its end.
    fn peek(&mut self, player: &mut Player<impl Report>) -> Result<Option<Time>> {
        while self.ready.is_empty() {
            if self.records.may_wait() {
                player.catch_up();
            }
            let has_more = self.records.read_record(&mut |decoded, place| match decoded {
                Decoded::Event { event, recorded } => {
                    let unstated = || self.last_arrival.map_or_else(Time::now, |last| last + Span::from_seconds(0.001));
                    let arrival =
                        recorded.or(event.time).unwrap_or_else(unstated).max(self.last_arrival.unwrap_or(Time::MIN));
                    self.last_arrival = Some(arrival);
                    self.ready.push_back((arrival, event));
                }
                Decoded::Rejected(cause) => {
                    player.catch_up().rejection(Time::now(), &Rejection { place: place(), cause })
                }
                Decoded::Finding(finding) => {
                    player.catch_up().finding(Time::now(), &Finding { place: Some(place()), ..*finding })
                }
                Decoded::Ignored(_) => {}
            })?;
            if !has_more {
                break;
            }
        }
        Ok(self.ready.front().map(|(arrival, _)| *arrival))
    }
}

/// The clock stops at the last arrival, or at `until`. Of events that arrive together, the earlier file's goes first.
pub fn replay_files(
    files: Vec<RecordFile>,
    rules: &Rules,
    until: Option<Time>,
    report: &mut impl Report,
) -> Result<()> {
    let mut player = Player { cluster: Cluster::new(1, rules), waiting: Vec::new(), report };
    let played = player.play(files.into_iter().map(EventFile::new).collect(), until.unwrap_or(Time::NEVER));
    player.catch_up();
    played?;
    if let Some(until) = until {
        player.cluster.advance(until, player.report);
    }
    // Freeing millions of rows one by one would hold up the exit.
    std::thread::spawn(move || drop(player.cluster));
    Ok(())
}
