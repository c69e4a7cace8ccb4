//! Reads a draft as one type of event: required fields, value types, roles, limits and redaction.

use std::borrow::Cow;
use std::hint::cold_path;

use super::{Draft, Raw, bit};
use crate::config::SourceSettings;
use crate::formats::scanner::{LIST, Scanner, Unexpected};
use crate::formats::secrets::redact;
use crate::formats::{Body, Decoded, unquote};
use crate::model::{
    Datum, Event, EventType, Field, FieldReader, FieldValue, FindingKind, MAX_LIST_ENTRIES, Role, Time, Unreadable,
};

/// Keeps every journal record within Kafka's default limit of 1 MB.
const MAX_EVENT_TEXT_BYTES: usize = 512 * 1024;
const RUN_IDS: u64 = bit(Field::run_id) | bit(Field::parent_run_id);

pub struct Reader<'a, 'd> {
    source: &'d SourceSettings,
    draft: &'d Draft<'a>,
    body: Body,
    /// The event can only narrow access, so an unreadable optional field is dropped and the event applied.
    lenient: bool,
    /// Bits by field: those whose text is taken as it stands, those asked for, and those that were readable.
    verbatim: u64,
    pub asked: u64,
    read: u64,
    bytes_left: usize,
    pub remarks: Vec<(FindingKind, String)>,
}

impl<'a, 'd> Reader<'a, 'd> {
    pub(super) fn new(source: &'d SourceSettings, draft: &'d Draft<'a>, body: Body, event_type: EventType) -> Self {
        let (lenient, bytes_left) = (event_type.role().is_none(), MAX_EVENT_TEXT_BYTES);
        let prefixed = if source.run_id_prefix.is_some() { RUN_IDS } else { 0 };
        let verbatim = if body.needs_screening() { 0 } else { !prefixed };
        Self { source, draft, body, lenient, verbatim, asked: 0, read: 0, bytes_left, remarks: Vec::new() }
    }

    fn spend(&mut self, text: &str) -> Result<(), Unreadable> {
        self.bytes_left =
            self.bytes_left.checked_sub(text.len()).ok_or("short enough to keep the event's fields within 512 KiB")?;
        Ok(())
    }

    #[inline(always)]
    fn scalar(&mut self, field: Field, text: Cow<'a, str>) -> Result<Datum<'a>, Unreadable> {
        let text = if self.body.needs_screening() { self.screen(field, text)? } else { text };
        self.spend(&text).map(|()| Datum::Scalar(text))
    }

    #[cold]
    fn screen(&mut self, field: Field, text: Cow<'a, str>) -> Result<Cow<'a, str>, Unreadable> {
        if self.body.damaged && text.contains(char::REPLACEMENT_CHARACTER) {
            return Err("UTF-8");
        }
        let Cow::Owned(fingerprint) = redact(&text) else { return Ok(text) };
        self.remarks.push((FindingKind::SecretInEvent, format!("`{field}` held a secret, and is now {fingerprint}")));
        Ok(fingerprint.into())
    }

    fn list(&mut self, field: Field, json: &'a str) -> Result<Datum<'a>, Unreadable> {
        let (mut json, mut list, no_list) = (Scanner::new(json), Vec::new(), |Unexpected| "a list");
        let mut has_entry = json.enter(LIST).map_err(no_list)?;
        while has_entry && list.len() <= MAX_LIST_ENTRIES {
            list.push(self.datum(field, json.value().map_err(no_list)?, true)?);
            has_entry = json.step(LIST).map_err(no_list)?;
        }
        Ok(Datum::List(list))
    }

    #[inline(always)]
    fn datum(&mut self, field: Field, raw: Raw<'a>, in_list: bool) -> Result<Datum<'a>, Unreadable> {
        match raw {
            Raw::Text(text) => self.scalar(field, text.into()),
            Raw::Json(json) => self.json(field, json, in_list),
        }
    }

    fn json(&mut self, field: Field, json: &'a str, in_list: bool) -> Result<Datum<'a>, Unreadable> {
        match json.as_bytes().first() {
            Some(b'"') => self.scalar(field, unquote(json).ok_or("valid Unicode")?),
            Some(b'-' | b'0'..=b'9') => self.scalar(field, json.into()),
            Some(first @ (b't' | b'f')) => Ok(Datum::Flag(*first == b't')),
            Some(b'[') if !in_list => self.list(field, json),
            _ => Ok(Datum::Other),
        }
    }

    /// Most of a type's fields are absent from any one event, and inlined this costs those one test.
    #[inline(always)]
    fn find(&mut self, field: Field, stand_in: Option<Field>) -> Option<Raw<'a>> {
        self.asked |= bit(field) | field.alias().map_or(0, bit);
        self.draft.get(field).or_else(|| self.draft.get(field.alias()?)).or_else(|| self.draft.get(stand_in?))
    }

    #[inline(always)]
    fn value<T: FieldValue>(&mut self, field: Field, raw: Raw<'a>) -> Result<T, Unreadable> {
        let value = match raw {
            Raw::Text(text) if self.verbatim & bit(field) != 0 && text.len() <= self.bytes_left => {
                T::from_text(text).inspect(|_| self.bytes_left -= text.len())
            }
            _ => {
                cold_path();
                self.convert(field, raw)
            }
        };
        value.inspect(|_| self.read |= bit(field))
    }

    #[inline(never)]
    fn convert<T: FieldValue>(&mut self, field: Field, raw: Raw<'a>) -> Result<T, Unreadable> {
        let (bytes_left, prefix) = (self.bytes_left, self.source.run_id_prefix.as_deref());
        let value = self.datum(field, raw, false).and_then(|datum| match (datum, prefix) {
            (Datum::Scalar(id), Some(prefix)) if RUN_IDS & bit(field) != 0 => T::from_text(&format!("{prefix}{id}")),
            (datum, _) => T::read(datum),
        });
        value.inspect_err(|_| self.bytes_left = bytes_left)
    }

    #[cold]
    fn drop_or_reject(&mut self, cause: String) -> Result<(), String> {
        if !self.lenient {
            return Err(cause);
        }
        self.remarks.push((FindingKind::UnreadableField, format!("{cause}, and was dropped")));
        Ok(())
    }
}

#[cold]
fn must_be(field: Field, expected: Unreadable) -> String {
    format!("`{field}` must be {expected}")
}

impl FieldReader for Reader<'_, '_> {
    type Error = String;

    #[inline(always)]
    fn required<T: FieldValue>(&mut self, field: Field) -> Result<T, String> {
        let stand_in = (field == Field::run_id).then_some(Field::subject);
        let raw = self.find(field, stand_in).ok_or_else(|| format!("`{field}` is missing"))?;
        self.value(field, raw).map_err(|expected| must_be(field, expected))
    }

    #[inline(always)]
    fn optional<T: FieldValue>(&mut self, field: Field) -> Result<Option<T>, String> {
        // Where the run is optional, the subject may be a family. Beside a grant it cannot be.
        let stand_in = (field == Field::run_id && self.draft.get(Field::grant_id).is_some()).then_some(Field::subject);
        let Some(raw) = self.find(field, stand_in) else { return Ok(None) };
        match self.value(field, raw) {
            Ok(value) => Ok(Some(value)),
            Err(expected) => self.drop_or_reject(must_be(field, expected)).map(|()| None),
        }
    }
}

impl Reader<'_, '_> {
    pub fn event(&mut self, event_type: EventType) -> Result<Decoded, String> {
        let roles = self.source.roles();
        if let Some(role) = event_type.role().filter(|role| !roles.contains(role)) {
            return Err(format!("it needs the {role} role, which this source lacks"));
        }
        if let Some(cause) = self.draft.unreadable_data {
            self.draft.get(Field::subject).ok_or(cause)?;
            self.drop_or_reject(cause.to_owned())?;
        }
        let body = event_type.read(self)?;
        let alternatives = event_type.alternatives();
        let is_given = |fields: &&[Field]| fields.iter().all(|field| self.read & bit(*field) != 0);
        if !alternatives.is_empty() && !alternatives.iter().any(is_given) {
            let named =
                |fields: &&[Field]| fields.iter().map(|field| format!("`{field}`")).collect::<Vec<_>>().join(" and ");
            return Err(format!(
                "it needs a readable {}",
                alternatives.iter().map(named).collect::<Vec<_>>().join(", or ")
            ));
        }
        let topic = &self.source.topic;
        let event = Box::new(Event {
            id: self.optional(Field::id)?,
            source: self.optional(Field::source)?.or_else(|| (!topic.is_empty()).then(|| topic.clone())),
            time: self.optional(Field::time)?.or(self.body.timestamp),
            from_orchestrator: roles.contains(&Role::Orchestrator),
            caller: None,
            body,
        });
        Ok(Decoded::Event { event, recorded: self.optional::<Time>(Field::recordedtime)? })
    }
}
