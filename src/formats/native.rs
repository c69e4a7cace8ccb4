//! runbound's own events as JSON: flat objects, and CloudEvents in structured, batch and binary mode.

use std::borrow::Cow;
use std::fmt;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::draft::{Draft, Raw};
use super::{Finish, each_object, header, not_json};
use crate::model::Field;

const NOT_AN_OBJECT: &str = "its data is not a JSON object";

pub fn decode(text: &str, headers: &[(&str, &[u8])], finish: &mut Finish) {
    if is_binary_mode(headers) {
        let mut draft = Draft::new();
        read_attributes(headers, &mut draft);
        read_data(text, &mut draft);
        finish(Ok(&mut draft));
    } else {
        each_object(text, finish, object);
    }
}

/// Whether the record is a CloudEvent whose attributes are in its headers.
pub fn is_binary_mode(headers: &[(&str, &[u8])]) -> bool {
    let structured = b"application/cloudevents";
    let starts_structured =
        |value: &[u8]| value.get(..structured.len()).is_some_and(|start| start.eq_ignore_ascii_case(structured));
    header(headers, "ce_type").is_some() && !header(headers, "content-type").is_some_and(starts_structured)
}

pub fn read_attributes<'a>(headers: &[(&str, &'a [u8])], draft: &mut Draft<'a>) {
    for (name, value) in headers {
        let attribute = name.to_ascii_lowercase().strip_prefix("ce_").and_then(|name| name.parse().ok());
        if let Some((attribute, value)) = attribute.zip(str::from_utf8(value).ok()) {
            draft.set(attribute, Raw::Text(value));
        }
    }
}

pub fn read_data<'a>(text: &'a str, draft: &mut Draft<'a>) {
    if !matches!(text, "" | "null") && read(text, Fields { draft, in_data: true }).is_err() {
        draft.unreadable_data = Some(NOT_AN_OBJECT);
    }
}

fn object(text: &str, finish: &mut Finish) {
    let decoded;
    let mut draft = Draft::new();
    if let Err(error) = read(text, Fields { draft: &mut draft, in_data: false }) {
        return finish(Err(not_json(&error, "a JSON object")));
    }
    if let Some(encoded) = draft.text(Field::data_base64) {
        let is_json = draft.text(Field::datacontenttype).is_some_and(|media| media.contains("json"));
        decoded = BASE64_STANDARD.decode(&*encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        match decoded.as_deref().filter(|_| is_json) {
            Some(data) => {
                draft.was_encoded = true;
                read_data(data, &mut draft);
            }
            None => draft.unreadable_data = Some(NOT_AN_OBJECT),
        }
    }
    finish(Ok(&mut draft));
}

fn read<'a>(text: &'a str, fields: Fields<'a, '_>) -> serde_json::Result<()> {
    let mut json = serde_json::Deserializer::from_str(text);
    json.deserialize_map(fields).and_then(|()| json.end())
}

/// Notes where each field's value is, in one pass and without copying.
struct Fields<'a, 'd> {
    draft: &'d mut Draft<'a>,
    in_data: bool,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

macro_rules! not_an_object {
    ($($visit:ident($type:ty)),*) => {$(
        fn $visit<E>(self, _: $type) -> Result<(), E> {
            self.draft.unreadable_data = Some(NOT_AN_OBJECT);
            Ok(())
        }
    )*};
}

impl<'a> Visitor<'a> for Fields<'a, '_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        let Self { draft, in_data } = self;
        // Beside `data`, other names are CloudEvents extensions and not mistakes.
        let mut beside: Vec<(Cow<str>, &RawValue)> = Vec::new();
        let mut past_data = false;
        while let Some(Name(name)) = map.next_key()? {
            match name.parse::<Field>() {
                Ok(Field::data) if !in_data => {
                    past_data = true;
                    map.next_value_seed(Fields { draft, in_data: true })?;
                }
                // An extension may share a field's name, and must not win by standing later.
                Ok(field) if past_data && !field.is_attribute() && draft.get(field).is_some() => {
                    map.next_value::<IgnoredAny>()?;
                }
                Ok(field) if !(in_data && field.is_attribute()) => {
                    draft.set(field, map.next_value::<&RawValue>()?.into())
                }
                _ if in_data => draft.set_unknown(name, map.next_value::<&RawValue>()?.get()),
                _ => beside.push((name, map.next_value()?)),
            }
        }
        if draft.get(Field::specversion).is_none() {
            beside.into_iter().for_each(|(name, value)| draft.set_unknown(name, value.get()));
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<S: SeqAccess<'a>>(self, list: S) -> Result<(), S::Error> {
        self.draft.unreadable_data = Some(NOT_AN_OBJECT);
        IgnoredAny.visit_seq(list).map(drop)
    }

    not_an_object!(visit_str(&str), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));
}

impl<'a> DeserializeSeed<'a> for Fields<'a, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}
