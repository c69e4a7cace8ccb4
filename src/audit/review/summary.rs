//! The review's totals, its gravest rows, and what the plots need. Its size does not grow with the number of rows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::row::{Concern, Row};
use super::{Layout, ReviewOptions};
use crate::audit::text::{roughly, stamp};
use crate::model::{Span, Time};

/// The upper ends of the histogram's bands, in seconds. A last band takes the rest.
pub(super) const BANDS: [(f64, &str); 8] = [
    (0.1, "100ms"),
    (1.0, "1s"),
    (10.0, "10s"),
    (60.0, "1m"),
    (300.0, "5m"),
    (3600.0, "1h"),
    (21_600.0, "6h"),
    (86_400.0, "1d"),
];
const MAX_SLICES: i64 = 120;

/// Findings first, the gravest before the others, then the longest exposed.
type Rank = (Reverse<Option<Reverse<Concern>>>, Reverse<Option<Span>>, Time, u64);

#[derive(Serialize)]
pub struct Summary {
    /// Absent if the review covers the journal from its beginning.
    pub(super) from: Option<Time>,
    pub(super) to: Time,
    pub(super) grants: u64,
    pub(super) outcomes: BTreeMap<&'static str, u64>,
    pub(super) findings: BTreeMap<Concern, u64>,
    max_exposure_seconds: f64,
    pub(super) longest_exposure_seconds: f64,
    #[serde(skip)]
    pub(super) options: ReviewOptions,
    #[serde(skip)]
    pub(super) by_band: [u64; BANDS.len() + 1],
    #[serde(skip)]
    pub(super) over_time: Slices,
    #[serde(skip)]
    pub(super) gravest: BTreeMap<Rank, Row>,
}

/// The longest exposure that began in each slice of time. Slices widen as the rows spread.
pub(super) struct Slices {
    pub width_micros: i64,
    pub longest_seconds: BTreeMap<i64, f64>,
}

impl Slices {
    fn add(&mut self, time: Time, seconds: f64) {
        let keep_longer = |slices: &mut BTreeMap<i64, f64>, slice, seconds: f64| {
            slices.entry(slice).and_modify(|longest| *longest = seconds.max(*longest)).or_insert(seconds);
        };
        keep_longer(&mut self.longest_seconds, time.micros().div_euclid(self.width_micros), seconds);
        while self.range().is_some_and(|(first, last)| last - first >= MAX_SLICES) {
            self.width_micros *= 2;
            for (slice, seconds) in std::mem::take(&mut self.longest_seconds) {
                keep_longer(&mut self.longest_seconds, slice.div_euclid(2), seconds);
            }
        }
    }

    /// The first slice and the last.
    pub fn range(&self) -> Option<(i64, i64)> {
        Some((*self.longest_seconds.first_key_value()?.0, *self.longest_seconds.last_key_value()?.0))
    }
}

impl Summary {
    pub(super) fn new(from: Option<Time>, to: Time, options: ReviewOptions) -> Self {
        Self {
            from,
            to,
            grants: 0,
            outcomes: BTreeMap::new(),
            findings: BTreeMap::new(),
            max_exposure_seconds: options.max_exposure.as_seconds(),
            longest_exposure_seconds: 0.0,
            options,
            by_band: Default::default(),
            over_time: Slices { width_micros: 1_000_000, longest_seconds: BTreeMap::new() },
            gravest: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, row: Row) {
        self.grants += 1;
        *self.outcomes.entry(row.outcome()).or_default() += 1;
        row.findings.iter().for_each(|concern| *self.findings.entry(*concern).or_default() += 1);
        if let Some((ended, seconds)) = row.access_ended_at.zip(row.exposed_seconds) {
            self.longest_exposure_seconds = self.longest_exposure_seconds.max(seconds);
            self.by_band[BANDS.partition_point(|(top, _)| *top < seconds)] += 1;
            self.over_time.add(ended.max(self.from.unwrap_or(Time::MIN)), seconds);
        }
        let ReviewOptions { layout, rows, findings_only, .. } = self.options;
        if matches!(layout, Layout::Table | Layout::Html) && !(findings_only && row.findings.is_empty()) {
            let concern = row.findings.first().copied().map(Reverse);
            let rank = (Reverse(concern), Reverse(row.exposed()), row.credential.issued_at, self.grants);
            if self.gravest.len() < rows || self.gravest.last_key_value().is_some_and(|(last, _)| rank < *last) {
                self.gravest.insert(rank, row);
            }
            if self.gravest.len() > rows {
                self.gravest.pop_last();
            }
        }
    }

    pub fn has(&self, concern: Concern) -> bool {
        self.findings.contains_key(&concern)
    }

    pub(super) fn period(&self) -> String {
        format!("from {} to {}", self.from.map_or("the journal's beginning".into(), stamp), stamp(self.to))
    }

    pub(super) fn longest_exposure(&self) -> String {
        roughly(Span::from_seconds(self.longest_exposure_seconds))
    }

    /// Says so if the table or page has fewer rows than there are.
    pub(super) fn selection(&self) -> Option<String> {
        let shown = self.gravest.len();
        (self.grants > shown as u64)
            .then(|| format!("The gravest {shown} of {} are shown. CSV and JSON have them all.", self.grants))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} grants {}", self.grants, self.period())?;
        for (number, (outcome, count)) in self.outcomes.iter().enumerate() {
            write!(out, "{} {count} {outcome}", if number == 0 { ":" } else { "," })?;
        }
        writeln!(
            out,
            "\nLongest exposure {}, against a limit of {}",
            self.longest_exposure(),
            self.options.max_exposure
        )?;
        self.findings.iter().try_for_each(|(concern, count)| writeln!(out, "{count} {concern}: {}", concern.meaning()))
    }
}
