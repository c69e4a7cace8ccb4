//! Once a second: notes the time, then asks the brokers what the sources hold. Also checks our clock against theirs.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tracing::{error, warn};

use super::intake::{Survey, TopicSurvey};
use super::node::{Node, Phase};
use crate::kafka::Receipt;
use crate::model::{EMPTY_RECORD, Time};
use crate::telemetry::Throttle;

const INTERVAL: Duration = Duration::from_secs(1);
/// Neighbouring shards have different leaders, so one broker with a wrong clock does not stop every instance.
const CLOCK_OPINIONS: u32 = 3;

pub struct Surveyor {
    node: Arc<Node>,
    results: SyncSender<(Instant, Survey)>,
    requests: Receiver<()>,
    trouble: Throttle,
    missing: Vec<Throttle>,
}

pub struct Surveys {
    /// Each with when it began.
    pub results: Receiver<(Instant, Survey)>,
    requests: SyncSender<()>,
}

impl Surveys {
    pub fn hurry(&self) {
        // If the queue is full, one is asked for already.
        let _ = self.requests.try_send(());
    }
}

impl Surveyor {
    pub fn new(node: Arc<Node>) -> (Self, Surveys) {
        let ((results, received), (hurry, requests)) = (sync_channel(64), sync_channel(1));
        let missing = node.settings.sources.iter().map(|_| Throttle::new()).collect();
        (
            Self { node, results, requests, trouble: Throttle::new(), missing },
            Surveys { results: received, requests: hurry },
        )
    }

    pub fn run(self) -> Result<()> {
        let mut checked: Option<Instant> = None;
        while !self.node.has_reached(Phase::Stopping) {
            let began = Instant::now();
            // The check is a write, and waits while brokers answer questions but take no records. Producers cannot
            // show life then either, so that time must go unmarked and count as blind.
            if checked.is_none_or(|at| at.elapsed() >= INTERVAL / 2) {
                checked = Some(began);
                self.check_clock();
            }
            if let Some(time) = self.node.clock.now() {
                let began = Instant::now();
                match self.survey(time) {
                    // While intake is held up by a full journal queue, a survey more or less makes no difference.
                    Ok(survey) => drop(self.results.try_send((began, survey?))),
                    Err(error) if self.trouble.allows() => warn!("{error:#}; trying again"),
                    Err(_) => {}
                }
            }
            if self.requests.recv_timeout(INTERVAL.saturating_sub(began.elapsed()))
                == Err(RecvTimeoutError::Disconnected)
            {
                break;
            }
        }
        Ok(())
    }

    fn check_clock(&self) {
        let mut verdict = Ok(());
        for shard in 0..self.node.shard_count().min(CLOCK_OPINIONS) {
            verdict = self.ask_time(shard);
            if verdict.is_ok() {
                break;
            }
        }
        let Err(off) = verdict else { return };
        self.node.clock.distrust();
        if self.trouble.allows() {
            error!("this machine's clock is {off} the brokers', so this instance serves nothing until it is set right");
        }
    }

    fn ask_time(&self, shard: u32) -> Result<(), String> {
        let (node, sent) = (&self.node, Time::now());
        let (receipt, pending) = Receipt::new();
        node.journal.send(&node.connection.names.journal, Some(shard), None, &EMPTY_RECORD, &receipt);
        drop(receipt);
        // A write that fails has stopped the instance already.
        let Ok(delivery) = pending.blocking_recv() else { return Ok(()) };
        node.clock.check(sent, if node.connection.embedded { sent } else { delivery.time })
    }

    /// The outer error is worth a retry; the inner is not.
    fn survey(&self, time: Time) -> Result<Result<Survey>> {
        let (node, journal) = (&self.node, self.node.connection.names.journal.as_str());
        let names: Vec<&str> = node.settings.sources.iter().map(|source| source.topic.as_str()).collect();
        let described = node.admin.describe(&[&names[..], &[journal]].concat())?;
        let topic = |name: &str| described.get(name).and_then(|topic| topic.as_ref().ok());
        let available = names
            .iter()
            .flat_map(|name| topic(name).into_iter().flat_map(|topic| &topic.available).map(|number| (*name, *number)));
        let mut bounds = node.admin.bounds(&available.collect::<Vec<_>>())?.into_iter();

        let mut topics = Vec::new();
        for (name, throttle) in names.iter().zip(&self.missing) {
            if let Some(Err(why)) = described.get(*name)
                && throttle.allows()
            {
                warn!("cannot read the source topic {name} ({why}); create it or change `sources`; trying again");
            }
            topics.push(topic(name).map(|topic| {
                let mut partitions = vec![None; topic.partitions as usize];
                topic
                    .available
                    .iter()
                    .zip(&mut bounds)
                    .for_each(|(number, bounds)| partitions[*number as usize] = bounds);
                TopicSurvey { id: topic.id, partitions }
            }));
        }
        let unchanged =
            topic(journal).is_none_or(|now| (now.id, now.partitions) == (node.journal_id, node.shard_count()));
        Ok((|| {
            ensure!(unchanged, "{journal} was re-created or given more partitions while runbound was running");
            Ok(Survey { time, topics })
        })())
    }
}
