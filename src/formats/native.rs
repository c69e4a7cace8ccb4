//! runbound's own events as JSON: flat objects, and CloudEvents in structured, batch and binary mode.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::de::IgnoredAny;

use super::draft::{Draft, Raw};
use super::scanner::{OBJECT, Scanner, Unexpected};
use super::{Decoded, Finish, each_object, header, not_json};
use crate::model::{Field, Text};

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
        let mut name = Text::from(*name);
        name.make_ascii_lowercase();
        let attribute = name.strip_prefix("ce_").and_then(|name| name.parse().ok());
        if let Some((attribute, value)) = attribute.zip(str::from_utf8(value).ok()) {
            draft.set(attribute, Raw::Text(value));
        }
    }
}

pub fn read_data<'a>(text: &'a str, draft: &mut Draft<'a>) {
    if !matches!(text, "" | "null") && read(text, draft, true).is_err() {
        draft.unreadable_data = Some(NOT_AN_OBJECT);
    }
}

fn object(text: &str, finish: &mut Finish) {
    let decoded;
    let mut draft = Draft::new();
    if read(text, &mut draft, false).is_err() {
        return finish(Err(why_unreadable(text)));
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

#[cold]
fn why_unreadable(text: &str) -> Decoded {
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => Decoded::Rejected("not a JSON object with names in valid Unicode".into()),
        Err(error) => not_json(&error, "a JSON object"),
    }
}

fn read<'a>(text: &'a str, draft: &mut Draft<'a>, is_data: bool) -> Result<(), Unexpected> {
    let json = Scanner::new(text);
    if is_data { read_members::<true>(json, draft) } else { read_members::<false>(json, draft) }?.finish()
}

/// Notes where each field's value is, in one pass and without copying. Returns the scanner, past the object.
#[inline(never)]
fn read_members<'a, const IN_DATA: bool>(
    mut json: Scanner<'a>,
    draft: &mut Draft<'a>,
) -> Result<Scanner<'a>, Unexpected> {
    // Beside `data`, other names are CloudEvents extensions and not mistakes.
    let mut beside = Vec::new();
    let mut past_data = false;
    let mut has_member = json.enter(OBJECT)?;
    while has_member {
        let name = json.name()?;
        let text = || name.text().ok_or(Unexpected);
        match if let Raw::Text(plain) = name { plain.parse().ok() } else { text()?.parse().ok() } {
            Some(Field::data) if !IN_DATA => {
                past_data = true;
                if json.is_at(OBJECT) {
                    json = read_members::<true>(json, draft)?;
                } else if !json.value()?.is_null() {
                    draft.unreadable_data = Some(NOT_AN_OBJECT);
                }
            }
            // An extension may share a field's name, and must not win by standing later.
            Some(field) if past_data && !field.is_attribute() && draft.get(field).is_some() => drop(json.value()?),
            Some(field) if !(IN_DATA && field.is_attribute()) => draft.set(field, json.value()?),
            _ if IN_DATA => draft.set_unknown(text()?, json.value()?),
            _ => beside.push((text()?, json.value()?)),
        }
        has_member = json.step(OBJECT)?;
    }
    if draft.get(Field::specversion).is_none() {
        beside.into_iter().for_each(|(name, value)| draft.set_unknown(name, value));
    }
    Ok(json)
}
