//! Bytes to events. Each format fills a [`Draft`] with native fields, and one piece of code checks and redacts them.

mod draft;
mod file;
mod native;
mod openlineage;
mod secrets;

use std::borrow::Cow;

use self::draft::{Checker, Draft};
pub use self::file::JsonRecords;
pub use self::secrets::redact;
use crate::config::{Format, SourceSettings};
use crate::model::{Event, Finding, Time};

pub const MAX_RECORD_BYTES: usize = 8 * 1024 * 1024;

/// A Kafka record, an HTTP body or one object of a file.
#[derive(Clone, Copy, Default)]
pub struct Input<'a> {
    pub value: &'a [u8],
    /// CloudEvents attributes go by their Kafka names, such as `ce_type`.
    pub headers: &'a [(&'a str, &'a [u8])],
    /// Stands in for a missing `time`.
    pub timestamp: Option<Time>,
}

/// A record gives any number of these.
#[allow(clippy::large_enum_variant, reason = "nearly all are events, and each is handed straight on")]
#[derive(Debug)]
pub enum Decoded {
    Event {
        event: Event,
        /// Its arrival, in a file.
        recorded: Option<Time>,
    },
    /// The cause. It never quotes the record.
    Rejected(String),
    /// Understood, and of no concern to runbound.
    Ignored(&'static str),
    Finding(Finding),
}

/// Takes each draft that a format finds in a record, or what it found in its place.
type Finish<'f> = dyn FnMut(Result<&mut Draft<'_>, Decoded>) + 'f;

/// Decodes the records of one source.
pub struct Decoder {
    source: SourceSettings,
    checker: Checker,
}

/// A record's text, and what is known of it as a whole.
#[derive(Clone, Copy)]
struct Body<'a> {
    text: &'a str,
    /// Some of its bytes were not UTF-8. Only the fields that hold them are unreadable.
    damaged: bool,
    may_hold_secret: bool,
    timestamp: Option<Time>,
}

impl Decoder {
    pub fn new(source: SourceSettings) -> Self {
        Self { checker: Checker::new(source.clone()), source }
    }

    pub fn decode(&mut self, input: Input<'_>, out: &mut dyn FnMut(Decoded)) {
        if input.value.len() > MAX_RECORD_BYTES {
            return out(Decoded::Rejected(too_large()));
        }
        let (text, damaged) = encoding_rs::UTF_8.decode_with_bom_removal(input.value);
        let may_hold_secret =
            secrets::may_occur(input.value) || input.headers.iter().any(|(_, value)| secrets::may_occur(value));
        let body = Body { text: text.trim(), damaged, may_hold_secret, timestamp: input.timestamp };
        let (format, cascade) = (self.source.format, self.source.cascade);
        let mut finish = |draft: Result<&mut Draft<'_>, Decoded>| match draft {
            Ok(draft) => self.checker.finish(draft, body, out),
            Err(other) => out(other),
        };
        match format {
            Format::Native => native::decode(body.text, input.headers, &mut finish),
            Format::OpenLineage => openlineage::decode(body.text, cascade, &mut finish),
        }
    }
}

pub fn too_large() -> String {
    format!("the record is larger than {} MiB", MAX_RECORD_BYTES >> 20)
}

/// The last header of this name.
fn header<'a>(headers: &[(&str, &'a [u8])], name: &str) -> Option<&'a [u8]> {
    headers.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
}

/// serde_json quotes the value in a type error, so only its syntax errors are passed on as they are.
fn not_json(error: &serde_json::Error, expected: &str) -> Decoded {
    let place = format!("at line {} column {}", error.line(), error.column());
    Decoded::Rejected(if error.is_data() {
        format!("not {expected}, {place}")
    } else {
        format!("not valid JSON: {error}")
    })
}

/// A JSON string's content, copied only if it has escapes.
fn unquote(json: &str) -> Option<Cow<'_, str>> {
    let content = json.strip_prefix('"')?.strip_suffix('"')?;
    if content.as_bytes().contains(&b'\\') {
        serde_json::from_str::<String>(json).ok().map(Cow::Owned)
    } else {
        Some(content.into())
    }
}
