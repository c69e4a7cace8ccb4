//! How long to wait. The only user of `backoff`, which is unmaintained (RUSTSEC-2025-0012).

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    first: Duration,
    longest: Duration,
}

impl Schedule {
    /// Between a paused lane's probes. One call at a time is cheap, and the provider's return should be seen soon.
    pub const PROBE: Self = Self { first: Duration::from_millis(100), longest: Duration::from_secs(4) };
    pub const QUICK: Self = Self { first: Duration::from_millis(200), longest: Duration::from_secs(12) };
    /// For what only a person can mend.
    pub const SLOW: Self = Self { first: Duration::from_secs(5), longest: Duration::from_secs(300) };

    /// Doubles with each earlier failure, give or take a quarter.
    pub fn delay(self, earlier_failures: u8) -> Duration {
        let mut delays = ExponentialBackoffBuilder::new()
            .with_initial_interval(self.first)
            .with_max_interval(self.longest)
            .with_multiplier(2.0)
            .with_randomization_factor(0.25)
            .with_max_elapsed_time(None)
            .build();
        std::iter::from_fn(|| delays.next_backoff()).nth(earlier_failures.into()).unwrap_or(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_a_cap_and_are_spread() {
        for (failures, millis) in [(0, 200), (3, 1600), (u8::MAX, 12_000)] {
            let delays: Vec<_> = (0..50).map(|_| Schedule::QUICK.delay(failures).as_millis()).collect();
            assert!(delays.iter().all(|delay| (millis * 3 / 4..=millis * 5 / 4).contains(delay)), "{delays:?}");
            assert!(delays.iter().any(|delay| *delay != delays[0]));
        }
    }
}
