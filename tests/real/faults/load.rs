//! Steady traffic, with a ledger of what it must cause. It shares no code with runbound.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

/// Long enough that only an outage, and not a busy machine, keeps the heartbeats away for it.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(20);
const HEARTBEATING_RUNS: usize = 24;
/// How many waves a run lasts.
const LIFETIME: usize = 10;

#[derive(Default)]
pub struct Ledger {
    /// The reason for each credential that must be revoked. It is entered before its cause is sent.
    pub due: Mutex<BTreeMap<String, String>>,
    /// Runs that must keep their credential.
    pub live: Mutex<Vec<String>>,
    pub waves: AtomicUsize,
    /// No more runs start, and those that are to end do so.
    pub is_draining: AtomicBool,
    pub is_drained: AtomicBool,
    is_stopped: AtomicBool,
}

impl Ledger {
    pub fn expect(&self, run: &str, reason: &str) {
        self.due.lock().insert(format!("ref-{run}"), reason.to_owned());
    }
}

pub struct Load {
    pub ledger: Arc<Ledger>,
    thread: JoinHandle<()>,
}

struct Producer {
    kafka: Kafka,
    prefix: String,
    ledger: Arc<Ledger>,
}

impl Load {
    pub fn start(deployment: &Deployment) -> Self {
        let ledger = Arc::<Ledger>::default();
        let (kafka, prefix) = (Kafka::at(&deployment.kafka.bootstrap), deployment.prefix.clone());
        let producer = Producer { kafka, prefix, ledger: ledger.clone() };
        Self { ledger, thread: thread::spawn(move || producer.run()) }
    }

    pub fn assert_running(&self) {
        assert!(!self.thread.is_finished(), "the load could not be sent");
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.ledger.is_stopped.store(true, SeqCst);
    }
}

impl Producer {
    fn send(&self, source: &str, events: impl IntoIterator<Item = Value>) {
        let values = events.into_iter().map(|event| event.to_string().into_bytes());
        self.kafka.send(&format!("{}.{source}", self.prefix), values);
    }

    fn run(self) {
        let beating: Vec<_> = (0..HEARTBEATING_RUNS).map(|number| format!("beating-{number}")).collect();
        let timeout = json!({"actor_id": "user-1", "heartbeat_timeout_seconds": HEARTBEAT_TIMEOUT.as_secs()});
        self.send(LIFECYCLE, beating.iter().map(|run| event("run.started", run, timeout.clone())));
        self.send(GRANTS, beating.iter().map(|run| granted(run)));
        self.ledger.live.lock().extend(beating.clone());
        let (mut begun, mut ended) = (0, 0);
        while !self.ledger.is_stopped.load(SeqCst) {
            let is_draining = self.ledger.is_draining.load(SeqCst);
            self.send(LIFECYCLE, beating.iter().map(|run| event("run.heartbeat", run, json!({}))));
            if !is_draining {
                self.begin(begun);
                begun += 1;
            }
            while ended + if is_draining { 0 } else { LIFETIME } < begun {
                self.end(ended);
                ended += 1;
            }
            self.ledger.waves.store(ended, SeqCst);
            self.ledger.is_drained.store(is_draining, SeqCst);
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn begin(&self, wave: usize) {
        let [parent, child, failing, disabled, late, live] = runs_of(wave);
        let tied = event("run.started", &child, json!({"parent_run_id": parent}));
        let own_actor = event("run.started", &disabled, json!({"actor_id": disabled}));
        let plain = [&parent, &failing, &late, &live].map(|run| started(run));
        self.send(LIFECYCLE, plain.into_iter().chain([tied, own_actor]));
        self.send(GRANTS, [&parent, &child, &failing, &disabled, &live].map(|run| granted(run)));
        self.ledger.live.lock().push(live);
    }

    fn end(&self, wave: usize) {
        let [parent, child, failing, disabled, late, _] = runs_of(wave);
        for (run, reason) in [
            (&parent, "run_completed"),
            (&child, "parent_ended"),
            (&failing, "run_failed"),
            (&disabled, "actor_disabled"),
            (&late, "run_completed"),
        ] {
            self.ledger.expect(run, reason);
        }
        self.send(LIFECYCLE, [completed(&parent), event("run.failed", &failing, json!({})), completed(&late)]);
        self.send(CHANGES, [json!({"type": "actor.disabled", "actor_id": disabled})]);
        self.send(GRANTS, [granted(&late)]);
    }
}

fn runs_of(wave: usize) -> [String; 6] {
    ["parent", "child", "failing", "disabled", "late", "live"].map(|kind| format!("{kind}-{wave}"))
}
