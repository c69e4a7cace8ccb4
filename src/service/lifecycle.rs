//! Starts the threads, and stops them in the order that loses nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::{info, warn};

use super::dispatch::{Dispatch, Feed};
use super::node::{Node, Phase};
use super::{ages, checkpoints, ownership, restore, shards, sources, survey, topics};
use crate::config::Settings;
use crate::formats::Decoder;
use crate::kafka::{Admin, Connection, EmbeddedBroker};
use crate::store::StateFolder;
use crate::telemetry::{Metrics, Throttle};

/// Together below the 30 s that Kubernetes allows by default.
const CHECKPOINT_PATIENCE: Duration = Duration::from_secs(15);
const STOP_PATIENCE: Duration = Duration::from_secs(4);

/// One instance of runbound. It exists, and answers for its health, before Kafka can be reached.
pub struct Service {
    pub metrics: Arc<Metrics>,
    pub connection: Connection,
    pub(super) dispatch: Dispatch,
    node: OnceLock<Arc<Node>>,
    failure: Failure,
    /// Each thread, with the phase at which it ends.
    threads: Mutex<Vec<(Phase, JoinHandle<()>)>>,
}

/// The first error that the instance cannot go on after. Restarting is the one way to recover.
#[derive(Clone, Default)]
pub struct Failure(watch::Sender<Option<String>>);

impl Failure {
    pub fn raise(&self, error: anyhow::Error) {
        self.0.send_modify(|first| *first = first.take().or_else(|| Some(format!("{error:#}"))));
    }

    fn has_happened(&self) -> bool {
        self.0.borrow().is_some()
    }
}

impl Service {
    /// `address` is where other instances reach this one. With `embedded` it runs its own broker and keeps nothing.
    pub fn start(settings: Settings, address: String, embedded: bool) -> Result<Arc<Self>> {
        let dispatch = Dispatch::new(&settings.providers)?;
        // A mistake in a mapping or schema file is told at once, and not when Kafka first answers.
        for source in &settings.sources {
            Decoder::new(source.clone(), &settings.avro)?;
        }
        let mut connection = Connection::new(&settings.kafka)?;
        if embedded {
            // It must outlast every client, and they last as long as the process.
            let broker = Box::leak(Box::new(EmbeddedBroker::start()?));
            (connection.brokers, connection.embedded) = (broker.address(), true);
            topics::create_embedded(broker, &connection, &settings)?;
        }
        let folder = (!embedded).then(|| StateFolder::open(&settings.state_dir)).transpose()?;
        let admin = Admin::impatient(&connection)?;
        let (metrics, node, failure, threads) = Default::default();
        let service = Arc::new(Self { metrics, connection, dispatch, node, failure, threads });
        service.metrics.start_at_zero(settings.providers.keys());
        let starting = service.clone();
        service.spawn("start", Phase::Gone, move || starting.connect(settings, address, admin, folder))?;
        Ok(service)
    }

    fn connect(&self, settings: Settings, address: String, admin: Admin, folder: Option<StateFolder>) -> Result<()> {
        let throttle = Throttle::new();
        let journal = loop {
            match topics::prepare(&admin, &self.connection, &settings) {
                Ok(journal) => break journal?,
                Err(error) if throttle.allows() => warn!("{error:#}; trying again"),
                Err(_) => {}
            }
            thread::sleep(Duration::from_millis(200));
        };
        info!(brokers = self.connection.brokers, shards = journal.partitions, "connected to Kafka");
        let (connection, metrics, failure) = (self.connection.clone(), self.metrics.clone(), self.failure.clone());
        let node = Arc::new(Node::new(settings, connection, admin, folder, &journal, address, metrics, failure)?);
        node.check_mode_before_joining()?;
        let node = self.node.get_or_init(|| node);

        let cores = thread::available_parallelism().map_or(1, usize::from);
        let (member, gained) = ownership::join(node)?;
        let (snapshots, to_write) = checkpoints::channel();
        let mut workers = Vec::new();
        for _ in 0..(cores / 2).clamp(1, node.shards.len()) {
            let feed = Feed::new(self.dispatch.clone(), self.metrics.clone());
            let (restored, worker) = shards::Worker::new(node.clone(), snapshots.clone(), feed)?;
            self.spawn("shards", Phase::Stopping, move || worker.run())?;
            workers.push(restore::WorkerInlet::new(restored));
        }
        // About half of a restore is spent waiting for Kafka.
        for _ in 0..(2 * cores).min(node.shards.len()) {
            let restorer = restore::Restorer::new(node.clone(), member.clone(), gained.clone(), workers.clone());
            self.spawn("restore", Phase::Gone, move || restorer.run())?;
        }
        let (surveyor, surveys) = survey::Surveyor::new(node.clone());
        let reader = sources::SourceReader::new(node.clone(), surveys)?;
        self.spawn("survey", Phase::Gone, move || surveyor.run())?;
        self.spawn("intake", Phase::Stopping, move || reader.run())?;
        let (dispatch, for_providers) = (self.dispatch.clone(), node.clone());
        self.spawn("providers", Phase::Stopping, move || dispatch.run(for_providers))?;
        let (for_checkpoints, for_group, for_ages) = (node.clone(), node.clone(), node.clone());
        self.spawn("ages", Phase::Gone, move || ages::run(&for_ages))?;
        self.spawn("checkpoints", Phase::Gone, move || checkpoints::write_all(&for_checkpoints, to_write))?;
        self.spawn("group", Phase::Leaving, move || ownership::run(&for_group, &member))?;
        if !node.connection.embedded {
            topics::warn_of_settings(&node.admin, &node.connection, &node.settings)
                .unwrap_or_else(|error| warn!("{error:#}"));
        }
        Ok(())
    }

    fn spawn(&self, name: &'static str, ends: Phase, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let failure = self.failure.clone();
        let guarded = move || {
            let result =
                catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("the {name} thread panicked")));
            result.unwrap_or_else(|error| failure.raise(error));
        };
        let thread = thread::Builder::new().name(name.into()).spawn(guarded).context("cannot start a thread")?;
        self.threads.lock().push((ends, thread));
        Ok(())
    }

    /// Runs work that never ends by itself, and may be cut off at any point. Its failure is the instance's.
    pub fn run_beside(&self, name: &'static str, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        self.spawn(name, Phase::Gone, work)
    }

    /// `None` until Kafka has been reached.
    pub fn node(&self) -> Option<&Arc<Node>> {
        self.node.get()
    }

    pub async fn failed(&self) -> anyhow::Error {
        let mut failures = self.failure.0.subscribe();
        let first = failures.wait_for(Option::is_some).await.map(|first| first.clone());
        anyhow!(first.ok().flatten().unwrap_or_default())
    }

    /// Checkpoints while still serving, so that a successor has little to replay; then commits and leaves the group.
    pub fn stop(&self) {
        let Some(node) = self.node() else { return };
        let wait_until = |patience, is_done: &dyn Fn() -> bool| {
            let deadline = Instant::now() + patience;
            while !is_done() && !self.failure.has_happened() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(2));
            }
        };
        node.enter(Phase::Checkpointing);
        wait_until(CHECKPOINT_PATIENCE, &|| node.shards.iter().all(|shard| !shard.owes_checkpoint.load(SeqCst)));
        for phase in [Phase::Stopping, Phase::Leaving] {
            node.enter(phase);
            wait_until(STOP_PATIENCE, &|| {
                self.threads.lock().iter().all(|(ends, thread)| *ends != phase || thread.is_finished())
            });
        }
        node.enter(Phase::Gone);
        info!("stopped");
    }
}
