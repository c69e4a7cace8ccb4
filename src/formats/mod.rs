//! Bytes to events. Each format fills a [`Draft`] with native fields, and one piece of code checks and redacts them.

mod avro;
mod draft;
mod file;
mod identity;
mod mapping;
mod native;
mod openlineage;
mod remote;
mod scanner;
mod search;
mod secrets;

use std::borrow::Cow;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::value::RawValue;

pub use self::avro::{AvroCommands, id_and_time as avro_id_and_time, unframed as avro_unframed};
use self::avro::{Payload, Plan, Schemas};
use self::draft::{Checker, Draft};
pub use self::file::RecordFile;
use self::identity::{Verifier, keycloak, okta, ssf};
use self::mapping::Mapping;
pub use self::secrets::redact;
use crate::config::{AvroSettings, Format, SourceSettings, read_text};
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
#[derive(Debug)]
pub enum Decoded {
    Event {
        event: Box<Event>,
        /// Its arrival, in a file.
        recorded: Option<Time>,
    },
    /// The cause. It never quotes the record.
    Rejected(String),
    /// Understood, and of no concern to runbound.
    Ignored(Cow<'static, str>),
    Finding(Box<Finding>),
}

/// The record needs a schema or a key from a server. It has given nothing yet, and must be decoded again.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unavailable {
    #[error("a schema or key is being fetched")]
    Fetching,
    #[error("{0}")]
    Outage(String),
}

/// Why a record gave nothing.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Rejected(String),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

/// Takes each draft that a format finds in a record, or what it found in its place.
type Finish<'f> = dyn FnMut(Result<&mut Draft<'_>, Decoded>) + 'f;

/// Decodes the records of one source.
pub struct Decoder {
    source: SourceSettings,
    adapter: Adapter,
    schemas: Schemas,
    checker: Checker,
}

enum Adapter {
    Native,
    OpenLineage,
    Keycloak,
    Okta,
    Ssf(Box<Verifier>),
    Mapping(Box<Mapping>),
}

/// What is known of a record as a whole.
#[derive(Clone, Copy)]
struct Body {
    /// Some of its bytes were not UTF-8. Only the fields that hold them are unreadable.
    damaged: bool,
    may_hold_secret: bool,
    timestamp: Option<Time>,
}

impl Body {
    /// Nearly all of a native record is kept, so one look through the whole is quicker than one at each field.
    fn of(input: Input<'_>, damaged: bool, adapter: &Adapter) -> Self {
        let may_hold_secret = !matches!(adapter, Adapter::Native)
            || secrets::may_occur(input.value)
            || input.headers.iter().any(|(_, value)| secrets::may_occur(value));
        Self { damaged, may_hold_secret, timestamp: input.timestamp }
    }

    fn needs_screening(self) -> bool {
        self.damaged || self.may_hold_secret
    }
}

impl Decoder {
    /// Reads the files that the settings name, and calls no server.
    pub fn new(source: SourceSettings, avro: &AvroSettings) -> Result<Self> {
        let mapping = |text: &str| Mapping::parse(text).map(|mapping| Adapter::Mapping(mapping.into()));
        let adapter = match &source.format {
            Format::Native => Adapter::Native,
            Format::OpenLineage => Adapter::OpenLineage,
            Format::Keycloak => Adapter::Keycloak,
            Format::Okta => Adapter::Okta,
            Format::Ssf => Adapter::Ssf(Verifier::new(source.ssf.clone())?.into()),
            Format::CdEvents => mapping(include_str!("../../mappings/cdevents.toml"))?,
            Format::Tekton => mapping(include_str!("../../mappings/tekton.toml"))?,
            Format::A2a => mapping(include_str!("../../mappings/a2a.toml"))?,
            Format::Mapping(file) => mapping(&read_text(file)?).with_context(|| format!("in {}", file.display()))?,
        };
        Ok(Self { adapter, schemas: Schemas::new(avro)?, checker: Checker::new(source.clone()), source })
    }

    /// Never waits.
    pub fn decode(&mut self, input: Input<'_>, out: &mut dyn FnMut(Decoded)) -> Result<(), Unavailable> {
        match self.decode_framed(input, out) {
            Ok(()) => {}
            Err(Failure::Rejected(cause)) => out(Decoded::Rejected(cause)),
            Err(Failure::Unavailable(unavailable)) => return Err(unavailable),
        }
        Ok(())
    }

    /// Waits for a fetch, and so fails only in an outage.
    pub fn decode_patiently(&mut self, input: Input<'_>, out: &mut dyn FnMut(Decoded)) -> Result<(), Unavailable> {
        loop {
            match self.decode(input, out) {
                Err(Unavailable::Fetching) => std::thread::sleep(Duration::from_millis(2)),
                settled => return settled,
            }
        }
    }

    fn decode_framed(&mut self, input: Input<'_>, out: &mut dyn FnMut(Decoded)) -> Result<(), Failure> {
        if input.value.len() > MAX_RECORD_BYTES {
            return Err(Failure::Rejected(too_large()));
        }
        match self.schemas.unframe(input)? {
            Payload::Text(value) => self.decode_text(Input { value, ..input }, false, out),
            Payload::Avro(plan, value) => self.decode_avro(&plan, Input { value, ..input }, out),
        }
    }

    fn decode_avro(&mut self, plan: &Plan, input: Input<'_>, out: &mut dyn FnMut(Decoded)) -> Result<(), Failure> {
        let mut record = avro::Record::default();
        if matches!(self.adapter, Adapter::Native) && record.read(plan, input.value)? {
            let mut draft = Draft::new();
            record.fill(&mut draft, input.headers);
            let input = Input { timestamp: record.time.or(input.timestamp), ..input };
            self.checker.finish(&draft, Body::of(input, record.is_damaged(), &self.adapter), out);
            return Ok(());
        }
        let json = plan.to_json(input.value)?;
        self.decode_text(Input { value: json.text.as_bytes(), ..input }, json.damaged, out)
    }

    fn decode_text(&mut self, input: Input<'_>, damaged: bool, out: &mut dyn FnMut(Decoded)) -> Result<(), Failure> {
        let (text, is_not_utf8) = encoding_rs::UTF_8.decode_with_bom_removal(input.value);
        let (text, body, source) = (text.trim(), Body::of(input, damaged || is_not_utf8, &self.adapter), &self.source);
        let finish: &mut Finish = &mut |draft| match draft {
            Ok(draft) => self.checker.finish(draft, body, out),
            Err(other) => out(other),
        };
        match &mut self.adapter {
            Adapter::Native => native::decode(text, input.headers, finish),
            Adapter::OpenLineage => each_object(text, finish, |text, finish| openlineage::decode(text, source, finish)),
            Adapter::Keycloak => identity::decode(text, source, finish, keycloak::read),
            Adapter::Okta => identity::decode(text, source, finish, okta::read),
            Adapter::Ssf(verifier) => ssf::decode(text, verifier, source, finish)?,
            Adapter::Mapping(mapping) => mapping.decode(text, input.headers, finish),
        }
        Ok(())
    }
}

impl From<Finding> for Decoded {
    fn from(finding: Finding) -> Self {
        Self::Finding(finding.into())
    }
}

impl Decoded {
    fn ignored(why: &'static str) -> Self {
        Self::Ignored(why.into())
    }
}

fn too_large() -> String {
    format!("the record is larger than {} MiB", MAX_RECORD_BYTES >> 20)
}

/// A record is one object, or an array of them of which each stands alone.
fn each_object(text: &str, finish: &mut Finish, mut read: impl FnMut(&str, &mut Finish)) {
    if text.is_empty() {
        finish(Err(Decoded::ignored("empty record")));
    } else if text.starts_with('[') {
        match serde_json::from_str::<Vec<&RawValue>>(text) {
            Ok(batch) if batch.is_empty() => finish(Err(Decoded::ignored("empty batch"))),
            Ok(batch) => batch.iter().for_each(|member| read(member.get(), finish)),
            Err(error) => finish(Err(not_json(&error, "a JSON array"))),
        }
    } else {
        read(text, finish);
    }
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
#[inline]
fn unquote(json: &str) -> Option<Cow<'_, str>> {
    let content = json.strip_circumfix('"', '"')?;
    if memchr::memchr(b'\\', content.as_bytes()).is_some() {
        serde_json::from_str::<String>(json).ok().map(Cow::Owned)
    } else {
        Some(content.into())
    }
}
