//! Chooses between the writer that sends each record at once and the one that gathers them.

use std::thread;
use std::time::{Duration, Instant};

/// An input that causes more records than this is part of a backlog, which clears sooner in batches.
const MAX_SENT_AT_ONCE: usize = 16;
/// Commands keep to the bulk writer for this long, since each change of writer costs a wait.
const BULK_STAY: Duration = Duration::from_millis(100);
/// A partition that takes no writes must not hold up the others, or the providers. After this wait a change is put off.
const CHANGE_PATIENCE: Duration = Duration::from_millis(50);
const CHANGE_DELAY: Duration = Duration::from_secs(1);

pub struct Pace {
    /// Records published for the input in hand.
    burst: usize,
    input_at: Instant,
    bulk_until: Instant,
    no_change_until: Instant,
    are_commands_in_bulk: bool,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { burst: 0, input_at: now, bulk_until: now, no_change_until: now, are_commands_in_bulk: false }
    }

    pub fn begin_input(&mut self, is_backlog: bool, now: Instant) {
        self.burst = if is_backlog { MAX_SENT_AT_ONCE } else { 0 };
        self.input_at = now;
    }

    /// Counts one more record for the input in hand.
    pub fn is_next_in_bulk(&mut self) -> bool {
        self.burst += 1;
        self.burst > MAX_SENT_AT_ONCE
    }

    /// The same for a command, which on one writer must not overtake those that wait in the other.
    pub fn is_next_command_in_bulk(&mut self, is_all_acknowledged: impl Fn() -> bool) -> bool {
        if self.is_next_in_bulk() {
            self.bulk_until = self.input_at + BULK_STAY;
        }
        let in_bulk = self.input_at < self.bulk_until;
        if in_bulk != self.are_commands_in_bulk && self.input_at >= self.no_change_until {
            if comes_true_in_time(is_all_acknowledged) {
                self.are_commands_in_bulk = in_bulk;
            } else {
                self.no_change_until = self.input_at + CHANGE_DELAY;
            }
        }
        self.are_commands_in_bulk
    }
}

fn comes_true_in_time(condition: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() >= CHANGE_PATIENCE {
            return false;
        }
        thread::sleep(Duration::from_micros(200));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_keep_their_writer_while_one_is_unacknowledged_and_wait_only_once() {
        let mut now = Instant::now();
        let mut pace = Pace::new(now);
        for is_backlog in [true, false] {
            now += BULK_STAY;
            pace.begin_input(is_backlog, now);
            assert_eq!(pace.is_next_command_in_bulk(|| false), !is_backlog);
            assert_eq!(pace.is_next_command_in_bulk(|| panic!("it waited again")), !is_backlog);
            now += CHANGE_DELAY;
            pace.begin_input(is_backlog, now);
            assert_eq!(pace.is_next_command_in_bulk(|| true), is_backlog);
        }
    }
}
