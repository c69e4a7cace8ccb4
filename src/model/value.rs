//! The names and value types of event fields, and how each is read from what a producer wrote.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::{Display, EnumCount, EnumString, IntoStaticStr, VariantArray};

use super::{Span, Text, Time};

pub const MAX_ID_BYTES: usize = 4096;
pub const MAX_LIST_ENTRIES: usize = 10_000;
const MAX_NOTE_BYTES: usize = 512;

/// Spelled as on the wire, so that one name serves as variant, struct member and JSON key.
#[allow(non_camel_case_types)]
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumCount, EnumString, IntoStaticStr, VariantArray)]
#[rustfmt::skip]
pub enum Field {
    specversion, id, source, #[strum(serialize = "type")] r#type, time, recordedtime, subject, datacontenttype, data, data_base64,
    run_id, task_id, attempt, reason, approved_by,
    actor_id, actor_aliases, agent_id, purpose, allowed_actions, allowed_action, resource_scope, authorization_ref,
    roles, policy_id, policy_version, task_expires_at, authorization_expires_at, heartbeat_timeout_seconds,
    parent_run_id, detached, max_grants, max_cost,
    role, provider, incident_id,
    grant_id, credential_ref, action, resource, expires_at, continues, family, family_version, request_id, worker_id,
    cost, error, permanent, standing, rotates, action_id,
}

impl Field {
    /// The CloudEvents attributes come first.
    pub const ATTRIBUTE_COUNT: usize = Self::run_id as usize;

    /// Whether it is a CloudEvents attribute, which describes the event and not its subject.
    pub fn is_attribute(self) -> bool {
        (self as usize) < Self::ATTRIBUTE_COUNT
    }

    /// The other name that it may come under.
    pub fn alias(self) -> Option<Self> {
        match self {
            Self::run_id => Some(Self::task_id),
            Self::allowed_actions => Some(Self::allowed_action),
            _ => None,
        }
    }
}

/// A value as a producer wrote it.
#[derive(Debug)]
pub enum Datum<'a> {
    /// A string, or the digits of a number.
    Scalar(Cow<'a, str>),
    Flag(bool),
    List(Vec<Datum<'a>>),
    Other,
}

/// Says what was expected, never what was found.
pub type Unreadable = &'static str;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Text,
    List,
    Time,
    Flag,
    Count,
    Number,
}

pub trait FieldValue: Sized {
    const SHAPE: Shape;
    const EXPECTED: Unreadable;

    /// From a string, or the digits of a number.
    fn from_text(text: &str) -> Result<Self, Unreadable>;

    fn read(datum: Datum<'_>) -> Result<Self, Unreadable> {
        datum.scalar()
    }
}

/// Where a payload gets its fields from.
pub trait FieldReader {
    type Error;
    fn required<T: FieldValue>(&mut self, field: Field) -> Result<T, Self::Error>;
    fn optional<T: FieldValue>(&mut self, field: Field) -> Result<Option<T>, Self::Error>;
}

/// Free text. Nothing is matched against it, so a long one is cut and not refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note(pub Text);

/// A cost in millionths, so that sums are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(pub u64);

/// A duration that events give as a number of seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seconds(pub Span);

impl Amount {
    fn from_f64(number: f64) -> Self {
        Self((number * 1e6).round() as u64)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.serialize_f64(self.as_f64()) } else { self.0.serialize(to) }
    }
}

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.serialize_f64(self.0.as_seconds()) } else { self.0.serialize(to) }
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            f64::deserialize(from).map(Self::from_f64)
        } else {
            u64::deserialize(from).map(Self)
        }
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() { f64::deserialize(from).map(Span::from_seconds) } else { Span::deserialize(from) }
            .map(Self)
    }
}

impl Note {
    pub fn new(text: &str) -> Self {
        Self(text[..text.floor_char_boundary(MAX_NOTE_BYTES)].into())
    }
}

impl Datum<'_> {
    fn scalar<T: FieldValue>(self) -> Result<T, Unreadable> {
        if let Self::Scalar(text) = self { T::from_text(&text) } else { Err(T::EXPECTED) }
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

impl FieldValue for Text {
    const SHAPE: Shape = Shape::Text;
    const EXPECTED: Unreadable = "a string or a number";
    #[inline]
    fn from_text(text: &str) -> Result<Self, Unreadable> {
        if text.len() > MAX_ID_BYTES { Err("at most 4096 bytes long") } else { Ok(text.into()) }
    }
}

impl FieldValue for Note {
    const SHAPE: Shape = Shape::Text;
    const EXPECTED: Unreadable = "a string";
    fn from_text(text: &str) -> Result<Self, Unreadable> {
        Ok(Self::new(text))
    }
}

impl FieldValue for Vec<Text> {
    const SHAPE: Shape = Shape::List;
    const EXPECTED: Unreadable = "a list of strings, each at most 4096 bytes long";
    fn from_text(text: &str) -> Result<Self, Unreadable> {
        Ok(vec![Text::from_text(text).map_err(|_| Self::EXPECTED)?])
    }

    fn read(datum: Datum<'_>) -> Result<Self, Unreadable> {
        let Datum::List(entries) = datum else { return datum.scalar() };
        if entries.len() > MAX_LIST_ENTRIES {
            return Err("a list of at most 10000 entries");
        }
        let mut list = Self::with_capacity(entries.len());
        for entry in entries {
            list.push(entry.scalar().map_err(|_| Self::EXPECTED)?);
        }
        Ok(list)
    }
}

impl FieldValue for Time {
    const SHAPE: Shape = Shape::Time;
    const EXPECTED: Unreadable = "an RFC 3339 time, or seconds or milliseconds since 1970";
    fn from_text(text: &str) -> Result<Self, Unreadable> {
        text.parse().map_err(|_| Self::EXPECTED)
    }
}

impl FieldValue for bool {
    const SHAPE: Shape = Shape::Flag;
    const EXPECTED: Unreadable = "true or false";
    fn from_text(text: &str) -> Result<Self, Unreadable> {
        text.to_lowercase().parse().map_err(|_| Self::EXPECTED)
    }

    fn read(datum: Datum<'_>) -> Result<Self, Unreadable> {
        if let Datum::Flag(flag) = datum { Ok(flag) } else { datum.scalar() }
    }
}

impl FieldValue for u32 {
    const SHAPE: Shape = Shape::Count;
    const EXPECTED: Unreadable = "a whole number from 0 to 2147483647";
    fn from_text(text: &str) -> Result<Self, Unreadable> {
        let whole = number(text).filter(|number| number.fract() == 0.0 && *number <= f64::from(i32::MAX));
        whole.map(|number| number as Self).ok_or(Self::EXPECTED)
    }
}

impl FieldValue for Amount {
    const SHAPE: Shape = Shape::Number;
    const EXPECTED: Unreadable = "a number from 0 to 1e12";
    fn from_text(text: &str) -> Result<Self, Unreadable> {
        number(text).filter(|number| *number <= 1e12).map(Self::from_f64).ok_or(Self::EXPECTED)
    }
}

impl FieldValue for Seconds {
    const SHAPE: Shape = Shape::Number;
    const EXPECTED: Unreadable = "a number of seconds above 0";
    fn from_text(text: &str) -> Result<Self, Unreadable> {
        let positive = number(text).filter(|seconds| *seconds > 0.0);
        positive.map(|seconds| Self(Span::from_seconds(seconds))).ok_or(Self::EXPECTED)
    }
}
