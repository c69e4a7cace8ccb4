//! While a provider is unavailable, one revocation at a time probes it and the rest wait.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::retry::Schedule;

/// A mistaken `Retry-After` must not leave credentials alive for hours.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Pause {
    outage: Mutex<Option<Outage>>,
    probing: tokio::sync::Mutex<()>,
}

struct Outage {
    next_probe: Instant,
    failed_probes: u8,
}

/// The turn to try a paused provider.
pub(super) type Probe<'a> = tokio::sync::MutexGuard<'a, ()>;

impl Pause {
    pub fn is_on(&self) -> bool {
        self.next_probe().is_some()
    }

    fn next_probe(&self) -> Option<Instant> {
        self.outage.lock().as_ref().map(|outage| outage.next_probe)
    }

    /// Waits until the pause is over, or it is the caller's turn to probe.
    pub async fn pass(&self) -> Option<Probe<'_>> {
        self.next_probe()?;
        let turn = self.probing.lock().await;
        loop {
            match self.next_probe()? {
                due if due <= Instant::now() => return Some(turn),
                due => sleep_until(due).await,
            }
        }
    }

    /// Only probes lengthen the wait: the calls in flight when an outage begins all fail together.
    pub fn begin_or_extend(&self, probed: bool, retry_after: Option<Duration>) {
        let now = Instant::now();
        let mut outage = self.outage.lock();
        let outage = outage.get_or_insert(Outage { next_probe: now, failed_probes: 0 });
        outage.failed_probes = outage.failed_probes.saturating_add(probed.into());
        let asked = retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        outage.next_probe = outage.next_probe.max(now + Schedule::PROBE.delay(outage.failed_probes).max(asked));
    }

    pub fn end(&self, _by: &Probe<'_>) {
        *self.outage.lock() = None;
    }
}
