//! Instants and durations, in microseconds. Arithmetic saturates, so no input can overflow it.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An instant: RFC 3339 in text formats, and microseconds since 1970 within.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(i64);

/// A duration. Written as `2s` or `30d` in text formats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(i64);

impl Time {
    pub const MIN: Self = Self(i64::MIN);
    pub const NEVER: Self = Self(i64::MAX);

    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1000))
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    /// `None` for [`Self::NEVER`].
    pub fn finite(self) -> Option<Self> {
        Some(self).filter(|time| *time != Self::NEVER)
    }

    /// The nearest time that has a date.
    pub fn within_calendar(self) -> Self {
        Self(self.nearest_timestamp().as_microsecond())
    }

    fn nearest_timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).unwrap_or(if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX })
    }

    /// Reads a count since 1970. Seconds reach 1e11 only in the year 5138, so its size gives its unit.
    pub fn from_epoch(count: f64) -> Option<Self> {
        let micros = match count {
            1e8..1e11 => count * 1e6,
            1e11..1e14 => count * 1e3,
            1e14..1e17 => count,
            1e17..1e20 => count / 1e3,
            _ => return None,
        };
        Some(Self(micros.round() as i64))
    }
}

impl Span {
    pub const ZERO: Self = Self(0);
    pub const TICK: Self = Self(1);

    pub const fn seconds(seconds: i64) -> Self {
        Self(seconds * 1_000_000)
    }

    pub fn from_seconds(seconds: f64) -> Self {
        Self((seconds * 1e6).round() as i64)
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(0) + Span::from(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(i64::MAX))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_micros(span.0.try_into().unwrap_or(0))
    }
}

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("not an RFC 3339 time, such as 2026-03-02T09:00:00Z")]
pub struct NotATime;

impl FromStr for Time {
    type Err = NotATime;

    /// A time with no zone is UTC: the result must not depend on the machine that reads it.
    fn from_str(text: &str) -> Result<Self, NotATime> {
        if let Some(time) = in_utc(text.as_bytes()) {
            return Ok(time);
        }
        let text = text.trim();
        let is_dashed = text.as_bytes().get(4) == Some(&b'-');
        if !is_dashed && let Some(time) = text.parse().ok().and_then(Self::from_epoch) {
            return Ok(time);
        }
        let zoneless = |_| text.parse::<DateTime>().and_then(|civil| TimeZone::UTC.to_timestamp(civil));
        text.parse::<Timestamp>().or_else(zoneless).map(|time| Self(time.as_microsecond())).map_err(|_| NotATime)
    }
}

/// The spelling of nearly every producer. jiff's parser, which knows many more, is much slower.
fn in_utc(text: &[u8]) -> Option<Time> {
    const EPOCH: Date = Date::constant(1970, 1, 1);
    let (start, rest) = text.split_first_chunk::<19>()?;
    // This leaves each digit's value, and zero for each separator that is right. The second pattern has the most for each.
    let digits: [u8; 19] = std::array::from_fn(|at| start[at] ^ b"0000-00-00T00:00:00"[at]);
    let fits = |all, (digit, most): (&u8, &u8)| all & (*digit <= most - b'0');
    let fraction = match rest.strip_suffix(b"Z").or_else(|| rest.strip_suffix(b"+00:00"))? {
        [] => &[],
        [b'.', fraction @ ..] if (1..=9).contains(&fraction.len()) => fraction,
        _ => return None,
    };
    let pair = |at: usize| i64::from(digits[at]) * 10 + i64::from(digits[at + 1]);
    let (year, hour) = (pair(0) * 100 + pair(2), pair(11));
    let is_usual = digits.iter().zip(b"8999019039029059059").fold(true, fits) && year >= 1970 && hour < 24;
    if !is_usual || !fraction.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let midnight = Date::new(year as i16, pair(5) as i8, pair(8) as i8).ok()?.duration_since(EPOCH).as_secs();
    let seconds = midnight + hour * 3600 + pair(14) * 60 + pair(17);
    Some(Time((0..6).fold(seconds, |sum, at| sum * 10 + fraction.get(at).map_or(0, |digit| i64::from(digit - b'0')))))
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.nearest_timestamp().fmt(out)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration((*self).into()).fmt(out)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        humantime::parse_duration(text)
            .map(Self::from)
            .map_err(|error| format!("{error} (write it like 90s, 5m or 30d)"))
    }
}

/// Text for people, and the bare count in the journal and checkpoints.
macro_rules! serde_as_text_or_count {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                if to.is_human_readable() { to.collect_str(self) } else { self.0.serialize(to) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                if from.is_human_readable() {
                    String::deserialize(from)?.parse().map_err(D::Error::custom)
                } else {
                    i64::deserialize(from).map(Self)
                }
            }
        }
    };
}

serde_as_text_or_count!(Time);
serde_as_text_or_count!(Span);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_gives_the_same_instant() {
        for text in [
            "2026-03-02T09:00:00Z",
            "2026-03-02T19:00:00+10:00",
            "2026-03-02T09:00:00.000000000",
            "2026-03-02 09:00:00",
            "1772442000",
            "1772442000000",
            "1772442000000000",
        ] {
            assert_eq!(text.parse::<Time>().unwrap().to_string(), "2026-03-02T09:00:00Z", "{text}");
        }
    }

    #[test]
    fn the_usual_spelling_means_what_it_means_to_jiff() {
        let (mut random, mut read) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let usual = ["2028-02-29T19:50:59.123456789Z", "1969-12-31T23:59:59.5+00:00", "2026-03-02T09:00:00Z"];
            let mut text = usual[random.usize(..3)].as_bytes().to_vec();
            for _ in 0..2 {
                let place = random.usize(..text.len());
                text[place] = *random.choice(b"0123456789012369/:.Z").unwrap();
            }
            if let Some(time) = in_utc(&text) {
                read += 1;
                assert_eq!(time.0, str::from_utf8(&text).unwrap().parse::<Timestamp>().unwrap().as_microsecond());
            }
        }
        assert!(read > 2000, "{read}");
    }

    #[test]
    fn a_lifetime_in_seconds_is_not_taken_for_1970() {
        for text in ["3600", "0", "-5", "tomorrow", "02/03/2026", "NaN"] {
            assert_eq!(text.parse::<Time>(), Err(NotATime), "{text}");
        }
    }
}
