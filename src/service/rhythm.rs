//! Chooses between fetching source records as they come and letting the brokers gather them for a moment.
//!
//! A fetch costs a broker as much for one record as for a hundred. When they trickle in, that is most of its work for
//! runbound, and its garbage collection then delays revocations by far more than the gathering does.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use tracing::info;

use crate::kafka::{Connection, GATHERING_TIME, Reader};

/// Gathering fetches at least this often from each broker, whether or not there are records.
const GATHERED_PER_SECOND: f64 = 1.0 / GATHERING_TIME.as_secs_f64();
/// Each change takes a new connection, so a lull must last.
const BUSY_PATIENCE: Duration = Duration::from_secs(2);
const QUIET_PATIENCE: Duration = Duration::from_secs(15);

pub struct Rhythm {
    brokers: f64,
    is_gathering: bool,
    /// In the stretch that is being counted: how often a few records came, and whether very many did.
    handfuls: u32,
    had_backlog: bool,
    /// For how long the other way has been the better one.
    unsuited: Duration,
    /// A client's way of fetching is fixed when it is made, which takes a while.
    next_reader: Option<JoinHandle<Result<Reader>>>,
}

impl Rhythm {
    pub fn new(brokers: usize) -> Self {
        Self {
            brokers: brokers as f64,
            is_gathering: false,
            handfuls: 0,
            had_backlog: false,
            unsuited: Duration::ZERO,
            next_reader: None,
        }
    }

    /// These were all that there was to read.
    pub fn note_read(&mut self, records: usize) {
        self.handfuls += u32::from(records > 0);
    }

    /// Both ways work a backlog off alike, so its stretch counts for neither.
    pub fn note_backlog(&mut self) {
        self.had_backlog = true;
    }

    /// Ends a stretch of this length. A reader that it returns has reached the brokers, and must replace the present one.
    pub fn better_reader(&mut self, stretch: Duration, connection: &Connection) -> Option<Reader> {
        if self.is_change_due(stretch) && self.next_reader.is_none() {
            let (new, connection) =
                (if self.is_gathering { Reader::following } else { Reader::gathering }, connection.clone());
            self.next_reader = Some(thread::spawn(move || {
                let reader = new(&connection, &connection.names.intake_group)?;
                reader.look_up(&connection.names.journal).map(|()| reader)
            }));
        }
        // After a failure the present reader goes on, and it is tried again.
        let reader = self.next_reader.take_if(|making| making.is_finished())?.join().ok()?.ok()?;
        self.change();
        Some(reader)
    }

    fn change(&mut self) {
        (self.is_gathering, self.unsuited) = (!self.is_gathering, Duration::ZERO);
        info!(gathers = self.is_gathering, "changed how the sources are fetched");
    }

    fn is_change_due(&mut self, stretch: Duration) -> bool {
        let per_second = f64::from(std::mem::take(&mut self.handfuls)) / stretch.as_secs_f64();
        if std::mem::take(&mut self.had_backlog) {
            return false;
        }
        let share = per_second / (GATHERED_PER_SECOND * self.brokers);
        let (is_unsuited, patience) =
            if self.is_gathering { (share < 0.2, QUIET_PATIENCE) } else { (share > 1.0, BUSY_PATIENCE) };
        self.unsuited = if is_unsuited { self.unsuited + stretch } else { Duration::ZERO };
        self.unsuited >= patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each part is a number of seconds and the handfuls in each, or `None` for a backlog. Returns when it changed.
    fn changes(brokers: usize, parts: &[(usize, Option<u32>)]) -> Vec<usize> {
        let mut rhythm = Rhythm::new(brokers);
        let seconds = parts.iter().flat_map(|(seconds, handfuls)| std::iter::repeat_n(*handfuls, *seconds));
        let change = |(second, handfuls): (usize, Option<u32>)| {
            match handfuls {
                Some(count) => (0..count).for_each(|_| rhythm.note_read(1)),
                None => rhythm.note_backlog(),
            }
            rhythm.is_change_due(Duration::from_secs(1)).then(|| rhythm.change()).map(|()| second)
        };
        (1..).zip(seconds).filter_map(change).collect()
    }

    #[test]
    fn it_gathers_only_while_that_saves_each_broker_fetches() {
        let day = [(5, Some(400)), (5, Some(1000)), (60, Some(300)), (60, Some(50))];
        assert_eq!(changes(1, &day), [7, 85]);
        assert_eq!(changes(3, &day), [0; 0]);
    }

    #[test]
    fn a_spike_a_lull_and_a_backlog_change_nothing() {
        assert_eq!(changes(1, &[(1, Some(1000)), (1, Some(0)), (1, Some(1000)), (60, None)]), [0; 0]);
        assert_eq!(changes(1, &[(2, Some(1000)), (14, Some(0)), (1, Some(300)), (14, Some(0)), (60, None)]), [2]);
    }
}
