//! A deployment under load, and the judge of what it revokes.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use super::load::Load;
use crate::support::*;

/// The load reports a grant only after its run's start, so even this grace must orphan none.
pub const ORPHAN_GRACE_SECONDS: u64 = 2;
pub const SERVING: &str = "runbound_shards{state=\"serving\"}";

pub struct Trial {
    load: Load,
    deployment: Deployment,
    commands: Option<Tail>,
    timers: usize,
}

impl Deref for Trial {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.deployment
    }
}

/// `more` goes on from the `[rules]` table.
pub fn settings(more: &str) -> String {
    format!("[rules]\norphan_grace = '{ORPHAN_GRACE_SECONDS}s'\n{more}")
}

/// Waits until each of these serves its share of all the shards.
pub fn await_balance(instances: &[&Instance]) {
    eventually("the shards to be shared", || {
        let shares: Vec<_> = instances.iter().map(|instance| instance.metric(SERVING) as usize).collect();
        (shares.iter().sum::<usize>() == 8 && shares.iter().all(|share| *share >= 8 / shares.len())).then_some(())
    });
}

impl Trial {
    pub fn new(more_settings: &str) -> Self {
        Self::of(Deployment::new(&settings(more_settings)))
    }

    pub fn of(deployment: Deployment) -> Self {
        Self { load: Load::start(&deployment), deployment, commands: None, timers: 0 }
    }

    /// Starts two instances that share the shards, and sees them work.
    pub fn start_pair(&mut self) -> (Instance, Instance) {
        let (first, second) = (self.start("a"), self.start("b"));
        await_balance(&[&first, &second]);
        self.await_flow();
        (first, second)
    }

    pub fn expect(&self, run: &str, reason: &str) {
        self.load.ledger.expect(run, reason);
    }

    /// Starts a run on this source, which must keep its grant until the trial ends.
    pub fn begin_live(&self, source: &str, run: &str) {
        self.send(source, [started(run)]);
        self.grant_live(run);
    }

    pub fn grant_live(&self, run: &str) {
        self.send(GRANTS, [granted(run)]);
        self.keep_live(run);
    }

    pub fn keep_live(&self, run: &str) {
        self.load.ledger.live.lock().push(run.to_owned());
    }

    /// Waits for all that is due so far. Fails at the first credential that is revoked without cause.
    pub fn await_due(&mut self) {
        let mut missing = self.load.ledger.due.lock().clone();
        let commands = self.commands.get_or_insert_with(|| self.deployment.tail("commands"));
        let mut attempt = || {
            self.load.assert_running();
            let (revoked, due) = (commands.await_revocations(0), self.load.ledger.due.lock());
            let wrongful: BTreeMap<_, _> = revoked.iter().filter(|(key, why)| due.get(*key) != Some(why)).collect();
            assert!(wrongful.is_empty(), "wrongful revocations: {wrongful:?}");
            missing.retain(|key, _| !revoked.contains_key(key));
            missing.is_empty().then_some(())
        };
        if let Err(panic) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            eventually("revocations that are due", &mut attempt);
        })) {
            eprintln!("{} not revoked, such as {:?}", missing.len(), missing.iter().take(10).collect::<Vec<_>>());
            std::panic::resume_unwind(panic);
        }
    }

    /// Waits until the load has ended some more runs.
    pub fn await_load(&self) {
        let before = self.load.ledger.waves.load(SeqCst);
        eventually("the load", || (self.load.ledger.waves.load(SeqCst) >= before + 3).then_some(()));
    }

    /// Waits until runs that end from now on have lost their credentials.
    pub fn await_flow(&mut self) {
        self.await_load();
        self.await_due();
    }

    /// Waits until the shards' timers have passed the grace of every grant sent so far, as silent runs show.
    pub fn await_timers(&mut self) {
        self.timers += 1;
        let runs: Vec<_> = (0..40).map(|number| format!("silent-{}-{number}", self.timers)).collect();
        runs.iter().for_each(|run| self.expect(run, "run_silent"));
        let timeout = json!({"heartbeat_timeout_seconds": ORPHAN_GRACE_SECONDS + 1});
        self.send(LIFECYCLE, runs.iter().map(|run| event("run.started", run, timeout.clone())));
        self.send(GRANTS, runs.iter().map(|run| granted(run)));
        self.await_due();
    }

    /// Nothing is missed or wrongly revoked; then the live runs end, and none of their grants has been forgotten.
    pub fn finish(mut self) -> Deployment {
        let ledger = self.load.ledger.clone();
        ledger.is_draining.store(true, SeqCst);
        eventually("the load to drain", || ledger.is_drained.load(SeqCst).then_some(()));
        self.await_timers();
        let live = ledger.live.lock().clone();
        live.iter().for_each(|run| self.expect(run, "run_cancelled"));
        self.send(LIFECYCLE, live.iter().map(|run| event("run.cancelled", run, json!({}))));
        self.await_due();
        let repeats = self.commands.map_or(0, |commands| commands.repeats);
        println!("{} revocations, {} of runs kept live; {repeats} repeats", ledger.due.lock().len(), live.len());
        self.deployment
    }
}
