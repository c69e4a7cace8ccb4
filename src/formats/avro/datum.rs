//! Avro's binary encoding, read as plain JSON: unions lose their wrapping and timestamps become RFC 3339.

use std::fmt::{Display, NumBuffer, Write};

use apache_avro::Uuid;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::plan::{Node, NodeId, Plan};
use crate::formats::{Failure, MAX_RECORD_BYTES, too_large};
use crate::model::Time;

const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy, Debug)]
pub enum Malformed {
    Short,
    Long,
    Invalid,
    Deep,
    Large,
}

impl From<Malformed> for Failure {
    fn from(malformed: Malformed) -> Self {
        Self::Rejected(match malformed {
            Malformed::Short => "not Avro of its schema: it ends early".into(),
            Malformed::Long => "not Avro of its schema: bytes are left over".into(),
            Malformed::Invalid => "not Avro of its schema: a length, branch or symbol is out of range".into(),
            Malformed::Deep => format!("the record is nested more than {MAX_DEPTH} deep"),
            Malformed::Large => format!("as JSON, {}", too_large()),
        })
    }
}

#[derive(Default)]
pub struct Json {
    pub text: String,
    /// A string was not UTF-8.
    pub damaged: bool,
}

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    plan: &'a Plan,
    rest: &'a [u8],
}

impl Plan {
    pub fn to_json(&self, datum: &[u8]) -> Result<Json, Malformed> {
        let (mut cursor, mut json) = (Cursor::new(self, datum), Json::default());
        let root = cursor.branch(self.root)?;
        cursor.write(root, &mut json, 0)?;
        cursor.end().map(|()| json)
    }
}

impl Json {
    fn plain(&mut self, value: impl Display) {
        write!(self.text, "{value}").expect("a String takes every write");
    }

    fn integer(&mut self, value: i64) {
        self.text.push_str(value.format_into(&mut NumBuffer::new()));
    }

    fn string(&mut self, text: &str) {
        if text.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
            self.plain(serde_json::Value::from(text));
        } else {
            self.text.extend(["\"", text, "\""]);
        }
    }

    fn utf8(&mut self, bytes: &[u8]) {
        let (text, damaged) = encoding_rs::UTF_8.decode_without_bom_handling(bytes);
        self.damaged |= damaged;
        self.string(&text);
    }

    /// JSON has no NaN, and `null` would pass for a limit that was never set.
    fn float(&mut self, value: impl Display + Into<f64> + Copy) {
        if value.into().is_finite() { self.plain(value) } else { self.string(&value.to_string()) }
    }

    fn binary(&mut self, bytes: &[u8]) {
        match str::from_utf8(bytes) {
            Ok(text) => self.string(text),
            Err(_) => self.string(&BASE64_STANDARD.encode(bytes)),
        }
    }

    fn decimal(&mut self, bytes: &[u8], scale: usize) {
        let sign = bytes.first().map_or(0, |first| i128::from(first.cast_signed() >> 7));
        match bytes.iter().try_fold(sign, |sum, byte| Some(sum.checked_mul(256)? | i128::from(*byte))) {
            Some(unscaled) if scale == 0 => self.plain(unscaled),
            Some(unscaled) => self.plain(format_args!("{unscaled}e-{scale}")),
            None => self.binary(bytes),
        }
    }

    fn close(&mut self, bracket: char) {
        if self.text.ends_with(',') {
            self.text.pop();
        }
        self.text.push(bracket);
    }
}

impl<'a> Cursor<'a> {
    pub fn new(plan: &'a Plan, datum: &'a [u8]) -> Self {
        Self { plan, rest: datum }
    }

    pub fn end(self) -> Result<(), Malformed> {
        if self.rest.is_empty() { Ok(()) } else { Err(Malformed::Long) }
    }

    /// Most are a branch or a length of one byte, which inlined costs a few instructions.
    #[inline(always)]
    pub fn long(&mut self) -> Result<i64, Malformed> {
        let [first] = self.array()?;
        let zigzag = if first < 0x80 { first.into() } else { u64::from(first & 0x7f) | self.higher_bits()? };
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    fn higher_bits(&mut self) -> Result<u64, Malformed> {
        let mut bits = 0;
        for shift in (7..64).step_by(7) {
            let [byte] = self.array()?;
            bits |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(bits);
            }
        }
        Err(Malformed::Invalid)
    }

    #[inline(always)]
    fn count(&mut self) -> Result<usize, Malformed> {
        self.long()?.try_into().map_err(|_| Malformed::Invalid)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(Malformed::Short)?;
        self.rest = rest;
        Ok(*taken)
    }

    #[inline(always)]
    pub fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8], Malformed> {
        let size = if let Some(size) = size { size } else { self.count()? };
        self.rest.split_off(..size).ok_or(Malformed::Short)
    }

    #[inline(always)]
    pub fn choice<T>(&mut self, among: &'a [T]) -> Result<&'a T, Malformed> {
        among.get(self.count()?).ok_or(Malformed::Invalid)
    }

    /// The node, or of a union the branch that was written.
    #[inline(always)]
    pub fn branch(&mut self, id: NodeId) -> Result<&'a Node, Malformed> {
        let nodes = &self.plan.nodes;
        match &nodes[id] {
            Node::Union(branches) => Ok(&nodes[*self.choice(branches)?]),
            node => Ok(node),
        }
    }

    pub fn write(&mut self, node: &'a Node, json: &mut Json, depth: usize) -> Result<(), Malformed> {
        match node {
            _ if depth > MAX_DEPTH => return Err(Malformed::Deep),
            // A few bytes can stand for any number of nulls.
            _ if json.text.len() > MAX_RECORD_BYTES => return Err(Malformed::Large),
            Node::Null => json.text.push_str("null"),
            Node::Boolean => json.plain(self.array()? != [0]),
            Node::Long => json.integer(self.long()?),
            Node::Float => json.float(f32::from_le_bytes(self.array()?)),
            Node::Double => json.float(f64::from_le_bytes(self.array()?)),
            Node::String => json.utf8(self.bytes(None)?),
            Node::Bytes(size) => json.binary(self.bytes(*size)?),
            Node::Uuid(size) => {
                json.string(&Uuid::from_slice(self.bytes(*size)?).map_err(|_| Malformed::Invalid)?.to_string());
            }
            Node::Decimal { size, scale } => json.decimal(self.bytes(*size)?, *scale),
            Node::Time(to_micros) => json.plain(format_args!("\"{}\"", Time::from_micros(to_micros(self.long()?)))),
            Node::Enum(symbols) => json.string(self.choice(symbols)?),
            Node::Array(item) => self.write_blocks(*item, false, json, depth)?,
            Node::Map(value) => self.write_blocks(*value, true, json, depth)?,
            // Avro allows no union directly within another.
            Node::Union(_) => return Err(Malformed::Invalid),
            Node::Record(members) => {
                json.text.push('{');
                for member in members {
                    json.string(&member.name);
                    json.text.push(':');
                    self.write_entry(member.node, json, depth)?;
                }
                json.close('}');
            }
        }
        Ok(())
    }

    fn write_entry(&mut self, id: NodeId, json: &mut Json, depth: usize) -> Result<(), Malformed> {
        let node = self.branch(id)?;
        self.write(node, json, depth + 1)?;
        json.text.push(',');
        Ok(())
    }

    fn write_blocks(&mut self, id: NodeId, keyed: bool, json: &mut Json, depth: usize) -> Result<(), Malformed> {
        json.text.push(if keyed { '{' } else { '[' });
        loop {
            let count = self.long()?;
            match count {
                0 => break,
                // A negative count is followed by the block's size.
                ..0 => drop(self.long()?),
                _ => {}
            }
            for _ in 0..count.unsigned_abs() {
                if keyed {
                    json.utf8(self.bytes(None)?);
                    json.text.push(':');
                }
                self.write_entry(id, json, depth)?;
            }
        }
        json.close(if keyed { '}' } else { ']' });
        Ok(())
    }
}
