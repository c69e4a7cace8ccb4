//! The wall clock, trusted only while it agrees with the broker's. A wrong stamp would fire timers early for ever after.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;

use crate::model::{Rules, Span, Time};

pub struct WallClock {
    tolerance: Span,
    /// Both clocks when the broker last agreed. If they have drifted apart since, the wall clock has been set.
    agreed: Mutex<Option<(Instant, Time)>>,
    is_wrong: AtomicBool,
}

impl WallClock {
    pub fn new(rules: &Rules) -> Self {
        Self {
            tolerance: rules.clock_skew.max(Span::seconds(5)),
            agreed: Mutex::new(None),
            is_wrong: AtomicBool::new(false),
        }
    }

    pub fn now(&self) -> Option<Time> {
        let (instant, time) = (*self.agreed.lock())?;
        let (now, expected) = (Time::now(), time + instant.elapsed().into());
        ((now - expected).max(expected - now) <= self.tolerance).then_some(now)
    }

    /// The brokers have said so. That is more than not having been asked yet.
    pub(super) fn is_wrong(&self) -> bool {
        self.is_wrong.load(SeqCst)
    }

    pub(super) fn distrust(&self) {
        *self.agreed.lock() = None;
        self.is_wrong.store(true, SeqCst);
    }

    /// Takes the time that the broker gave a record sent at `sent` and just acknowledged. An error says how far off we are.
    pub(super) fn check(&self, sent: Time, broker: Time) -> Result<(), String> {
        let (instant, now) = (Instant::now(), Time::now());
        let verdict = match (sent - broker, broker - now) {
            (ahead, _) if ahead > self.tolerance => Err(format!("{:.0} s ahead of", ahead.as_seconds())),
            (_, behind) if behind > self.tolerance => Err(format!("{:.0} s behind", behind.as_seconds())),
            _ => Ok(()),
        };
        // A slow answer bounds the error too loosely to start trusting on.
        if verdict.is_ok() && (now - sent).max(sent - now) <= self.tolerance {
            *self.agreed.lock() = Some((instant, now));
            self.is_wrong.store(false, SeqCst);
        }
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_stamped_before_the_broker_agrees_or_after_it_disagrees() {
        let clock = WallClock::new(&Rules::default());
        assert_eq!(clock.now(), None);
        for (broker_ahead, complaint) in [(-3600, "3600 s ahead of"), (3600, "3600 s behind")] {
            clock.check(Time::now(), Time::now()).unwrap();
            assert!(clock.now().is_some() && !clock.is_wrong());
            assert_eq!(clock.check(Time::now(), Time::now() + Span::seconds(broker_ahead)).unwrap_err(), complaint);
            clock.distrust();
            assert!(clock.now().is_none() && clock.is_wrong());
        }
    }

    #[test]
    fn a_clock_that_is_set_between_checks_is_not_trusted() {
        let clock = WallClock::new(&Rules::default());
        *clock.agreed.lock() = Some((Instant::now(), Time::now() - Span::seconds(60)));
        assert!(clock.now().is_none());
    }
}
