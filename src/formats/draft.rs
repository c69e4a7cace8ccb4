//! From fields as a producer wrote them to an event: types, required fields, roles, limits and redaction.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::HashSet;
use serde_json::value::RawValue;
use smallvec::SmallVec;
use strum::{EnumCount, VariantArray};

use super::scanner::{LIST, Scanner, Unexpected};
use super::secrets::{self, redact};
use super::{Body, Decoded, unquote};
use crate::config::SourceSettings;
use crate::model::{
    Datum, Event, EventType, Field, FieldReader, FieldValue, Finding, FindingKind, MAX_LIST_ENTRIES, Role, Subject,
    Time, Unreadable,
};

/// Keeps every journal record within Kafka's default limit of 1 MB.
const MAX_EVENT_TEXT_BYTES: usize = 512 * 1024;
const MAX_UNKNOWN_FIELDS: usize = 64;
/// Past this many unknown names a producer is making them up, and more findings would help nobody.
const MAX_UNKNOWN_NAMES: usize = 1000;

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

/// Turns the drafts of one source into events.
pub struct Checker {
    source: SourceSettings,
    /// Hashes, so that a name which comes with every record costs no copy.
    unknown_names: HashSet<u64>,
}

struct Reader<'a, 'd> {
    source: &'d SourceSettings,
    draft: &'d Draft<'a>,
    body: Body,
    /// The event can only narrow access, so an unreadable optional field is dropped and the event applied.
    lenient: bool,
    /// Bits by field: those whose text is taken as it stands, those asked for, and those that were readable.
    verbatim: u64,
    asked: u64,
    read: u64,
    bytes_left: usize,
    remarks: Vec<(FindingKind, String)>,
}

/// The bits of the CloudEvents attributes.
const ATTRIBUTES: u64 = (1 << Field::ATTRIBUTE_COUNT) - 1;
const RUN_IDS: u64 = bit(Field::run_id) | bit(Field::parent_run_id);

const fn bit(field: Field) -> u64 {
    const { assert!(Field::COUNT <= 64) };
    1 << field as u64
}

impl<'a> Reader<'a, '_> {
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

    /// Most of a type's fields are absent from any one event, and inlined this costs those a test of one bit.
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
            _ => self.convert(field, raw),
        };
        value.inspect(|_| self.read |= bit(field))
    }

    #[cold]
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
    fn event(&mut self, event_type: EventType) -> Result<Decoded, String> {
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

impl Checker {
    pub fn new(source: SourceSettings) -> Self {
        Self { source, unknown_names: HashSet::default() }
    }

    /// A finding, the first time that this source sends an unknown type, or an unknown field of a known one.
    fn first_sighting(&mut self, field_of: Option<EventType>, name: &str, out: &mut dyn FnMut(Decoded)) {
        let hash = self.unknown_names.hasher().hash_one((field_of, name));
        if self.unknown_names.len() < MAX_UNKNOWN_NAMES && self.unknown_names.insert(hash) {
            let name = redact(name);
            let name = &name[..name.floor_char_boundary(100)];
            let (kind, name) = match field_of {
                Some(event_type) => (FindingKind::UnknownField, format!("{event_type}/{name}")),
                None => (FindingKind::UnknownType, name.to_owned()),
            };
            out(Decoded::from(Finding::new(kind, format!("`{name}` is not known, and is dropped"))));
        }
    }

    pub(super) fn finish(&mut self, draft: &Draft<'_>, mut body: Body, out: &mut dyn FnMut(Decoded)) {
        body.may_hold_secret |= draft.was_encoded;
        let Some(name) = draft.text(Field::r#type) else {
            return out(Decoded::Rejected("`type` is missing, or is not a string".into()));
        };
        let prefix = self.source.type_prefix.as_deref();
        let Ok(event_type) = prefix.and_then(|prefix| name.strip_prefix(prefix)).unwrap_or(&name).parse::<EventType>()
        else {
            self.first_sighting(None, &name, out);
            return out(Decoded::ignored("unknown type"));
        };
        let (source, lenient, bytes_left) = (&self.source, event_type.role().is_none(), MAX_EVENT_TEXT_BYTES);
        let prefixed = if source.run_id_prefix.is_some() { RUN_IDS } else { 0 };
        let verbatim = if body.needs_screening() { 0 } else { !prefixed };
        let mut reader =
            Reader { source, draft, body, lenient, verbatim, asked: 0, read: 0, bytes_left, remarks: Vec::new() };
        let decoded = match reader.event(event_type) {
            Ok(decoded) => decoded,
            Err(cause) => return out(Decoded::Rejected(format!("{event_type}: {cause}"))),
        };
        let Reader { asked, mut remarks, .. } = reader;

        let unasked = draft.given & !asked & !ATTRIBUTES;
        let misplaced =
            if unasked == 0 { &[] } else { Field::VARIANTS }.iter().filter(|field| unasked & bit(**field) != 0);
        let misplaced = misplaced.filter_map(|field| Some((field.into(), draft.values[*field as usize]?)));
        for (name, value) in misplaced.chain(draft.unknown.iter().map(|(name, value)| (name.as_ref(), *value))) {
            self.first_sighting(Some(event_type), name, out);
            if body.may_hold_secret && secrets::may_occur(value.as_bytes()) && matches!(redact(value), Cow::Owned(_)) {
                remarks.push((FindingKind::SecretInEvent, "a field that was dropped held a secret".into()));
            }
        }
        if let Decoded::Event { event, .. } = &decoded {
            remarks.dedup();
            for (kind, detail) in remarks {
                out(Decoded::from(about(event.body.subject(), Finding::new(kind, format!("{event_type}: {detail}")))));
            }
        }
        out(decoded);
    }
}

fn about(subject: Subject<'_>, finding: Finding) -> Finding {
    match subject {
        Subject::Run(run_id) => finding.on_run(run_id),
        Subject::Family(family) => finding.on_family(family),
        Subject::Anyone => finding,
    }
}
