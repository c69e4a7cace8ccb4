//! Fields as a producer wrote them. Every format fills a draft, and the checker makes it an event.

mod checker;
mod reader;

use std::borrow::Cow;

use serde_json::value::RawValue;
use smallvec::SmallVec;
use strum::EnumCount;

pub use self::checker::Checker;
use super::unquote;
use crate::model::Field;

const MAX_UNKNOWN_FIELDS: usize = 64;

const fn bit(field: Field) -> u64 {
    const { assert!(Field::COUNT <= 64) };
    1 << field as u64
}

/// A value that is read only if the event's type has its field.
#[derive(Clone, Copy)]
pub enum Raw<'a> {
    Json(&'a str),
    Text(&'a str),
}

impl<'a> Raw<'a> {
    /// `None` unless it is a string.
    #[inline(always)]
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Json(json) => unquote(json),
            Self::Text(text) => Some(text.into()),
        }
    }

    pub fn is_null(self) -> bool {
        matches!(self, Self::Json("null"))
    }
}

impl<'a> From<&'a RawValue> for Raw<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self::Json(value.get())
    }
}

pub struct Draft<'a> {
    values: [Option<&'a str>; Field::COUNT],
    /// Bits by field: which of the values are there, and which of those are JSON.
    given: u64,
    is_json: u64,
    unknown: SmallVec<(Cow<'a, str>, &'a str), 4>,
    /// Why the event's data could not be read as fields, if so.
    pub unreadable_data: Option<&'static str>,
    /// Some values do not stand in the record as they are, so looking through it for secrets proves nothing.
    pub was_encoded: bool,
}

impl<'a> Draft<'a> {
    pub fn new() -> Self {
        Self {
            values: [None; Field::COUNT],
            given: 0,
            is_json: 0,
            unknown: SmallVec::new(),
            unreadable_data: None,
            was_encoded: false,
        }
    }

    /// For a format's own kind of record that nothing maps. The name must not be a native type's.
    pub fn of_unknown_type(name: &'a str) -> Self {
        let mut draft = Self::new();
        draft.set(Field::r#type, Raw::Text(name));
        draft
    }

    #[inline]
    pub fn get(&self, field: Field) -> Option<Raw<'a>> {
        let value = self.values[field as usize]?;
        Some(if self.is_json & bit(field) == 0 { Raw::Text(value) } else { Raw::Json(value) })
    }

    /// `null` and the empty string mean absent.
    #[inline(always)]
    pub fn set(&mut self, field: Field, value: Raw<'a>) {
        (self.values[field as usize], self.is_json) = match value {
            Raw::Json("null" | "\"\"") | Raw::Text("") => return,
            Raw::Json(json) => (Some(json), self.is_json | bit(field)),
            Raw::Text(text) => (Some(text), self.is_json & !bit(field)),
        };
        self.given |= bit(field);
    }

    #[inline]
    pub fn set_unknown(&mut self, name: Cow<'a, str>, value: Raw<'a>) {
        let (Raw::Json(written) | Raw::Text(written)) = value;
        if self.unknown.len() < MAX_UNKNOWN_FIELDS && !value.is_null() {
            self.unknown.push((name, written));
        }
    }

    #[inline]
    pub fn text(&self, field: Field) -> Option<Cow<'a, str>> {
        self.get(field)?.text()
    }
}
