//! A Kafka record written as JSON, so that a file can hold its headers: `kcat -J`, or `{"headers": {…}, "value": …}`.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::formats::{Input, unquote};
use crate::model::Time;

/// Those of [`Dump`]'s members.
const NAMES: [&str; 11] =
    ["broker", "headers", "key", "offset", "partition", "payload", "timestamp", "topic", "ts", "tstype", "value"];

/// Any other member makes it an event that merely has a `payload` or `headers`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dump<'a> {
    #[serde(default)]
    headers: Value,
    #[serde(borrow, alias = "payload")]
    value: Option<&'a RawValue>,
    #[serde(alias = "timestamp")]
    ts: Option<i64>,
    offset: Option<IgnoredAny>,
    #[serde(rename = "topic")]
    _topic: Option<IgnoredAny>,
    #[serde(rename = "partition")]
    _partition: Option<IgnoredAny>,
    #[serde(rename = "key")]
    _key: Option<IgnoredAny>,
    #[serde(rename = "tstype")]
    _timestamp_type: Option<IgnoredAny>,
    #[serde(rename = "broker")]
    _broker: Option<IgnoredAny>,
}

impl<'a> Dump<'a> {
    pub fn recognise(record: &'a [u8]) -> Option<Self> {
        // Nearly every event is told from a dump by its first name.
        let first = record.strip_prefix(b"{")?.trim_ascii_start().strip_prefix(b"\"")?;
        let (name, end) = first.split_at(first.iter().position(|byte| matches!(byte, b'"' | b'\\'))?);
        if end[0] == b'"' && !NAMES.iter().any(|known| known.as_bytes() == name) {
            return None;
        }
        ["\"headers\"", "\"payload\""].iter().find_map(|telltale| memchr::memmem::find(record, telltale.as_bytes()))?;
        serde_json::from_slice(record).ok().filter(|dump: &Self| !dump.headers.is_null() || dump.offset.is_some())
    }

    pub fn as_input<T>(&self, read: impl FnOnce(Input<'_>) -> T) -> T {
        fn header<'h>(name: &'h str, value: &'h Value) -> Option<(&'h str, &'h [u8])> {
            Some((name, value.as_str()?.as_bytes()))
        }
        let headers: Vec<_> = match &self.headers {
            Value::Object(named) => named.iter().filter_map(|(name, value)| header(name, value)).collect(),
            Value::Array(flat) => {
                flat.as_chunks().0.iter().filter_map(|[name, value]| header(name.as_str()?, value)).collect()
            }
            _ => Vec::new(),
        };
        let json = self.value.map_or("", RawValue::get);
        let value = unquote(json).unwrap_or(Cow::Borrowed(json));
        let timestamp = self.ts.filter(|millis| *millis > 0).map(Time::from_millis);
        read(Input { value: value.as_bytes(), headers: &headers, timestamp })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dump_is_recognised_whichever_member_comes_first() {
        let error = serde_json::from_str::<Dump>(r#"{"other":1}"#).err().unwrap().to_string();
        let members: Vec<_> = error.split('`').skip(3).step_by(2).collect();
        assert_eq!(members.len(), NAMES.len(), "{error}");
        for first in members.into_iter().chain([r"pay\u006coad"]) {
            let rest = if first == "headers" { r#""offset":1"# } else { r#""headers":{}"# };
            assert!(Dump::recognise(format!(r#"{{"{first}":1,{rest}}}"#).as_bytes()).is_some(), "{first}");
        }
    }
}
