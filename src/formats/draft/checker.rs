//! Finds a draft's type, has it read, and reports what is unknown or was dropped.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::HashSet;
use strum::VariantArray;

use super::reader::Reader;
use super::{Draft, bit};
use crate::config::SourceSettings;
use crate::formats::secrets::{self, redact};
use crate::formats::{Body, Decoded};
use crate::model::{EventType, Field, Finding, FindingKind, Subject};

/// Past this many unknown names a producer is making them up, and more findings would help nobody.
const MAX_UNKNOWN_NAMES: usize = 1000;
/// The bits of the CloudEvents attributes.
const ATTRIBUTES: u64 = (1 << Field::ATTRIBUTE_COUNT) - 1;

/// Turns the drafts of one source into events.
pub struct Checker {
    source: SourceSettings,
    /// Hashes, so that a name which comes with every record costs no copy.
    unknown_names: HashSet<u64>,
}

impl Checker {
    pub fn new(source: SourceSettings) -> Self {
        Self { source, unknown_names: HashSet::default() }
    }

    /// A finding, the first time that this source sends an unknown type, or an unknown field of a known one.
    fn first_sighting(&mut self, field_of: Option<EventType>, name: &str, out: &mut dyn FnMut(Decoded)) {
        let hash = self.unknown_names.hasher().hash_one((field_of, name));
        if !self.unknown_names.contains(&hash) && self.unknown_names.len() < MAX_UNKNOWN_NAMES {
            self.unknown_names.insert(hash);
            let name = redact(name);
            let name = &name[..name.floor_char_boundary(100)];
            let (kind, name) = match field_of {
                Some(event_type) => (FindingKind::UnknownField, format!("{event_type}/{name}")),
                None => (FindingKind::UnknownType, name.to_owned()),
            };
            out(Decoded::from(Finding::new(kind, format!("`{name}` is not known, and is dropped"))));
        }
    }

    pub(in crate::formats) fn finish(&mut self, draft: &Draft<'_>, mut body: Body, out: &mut dyn FnMut(Decoded)) {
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
        let mut reader = Reader::new(&self.source, draft, body, event_type);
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
