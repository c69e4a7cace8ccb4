//! runbound's own events in Avro: a flat record, or a CloudEvent's attributes with a `data` record.

use std::ops::Range;

use smallvec::SmallVec;

use super::datum::{Cursor, Json, Malformed};
use super::plan::{Member, Node, Plan};
use crate::formats::draft::{Draft, Raw};
use crate::formats::{native, secrets};
use crate::model::{Field, Time};

/// The members that are not null. Strings stay where they are, and only the rest becomes JSON.
#[derive(Default)]
pub struct Record<'a> {
    entries: SmallVec<Entry<'a>, 24>,
    json: Json,
    /// Its `time`, if the schema gives that as a timestamp.
    pub time: Option<Time>,
}

struct Entry<'a> {
    member: &'a Member,
    in_data: bool,
    value: Piece<'a>,
}

enum Piece<'a> {
    Text(&'a str),
    Json(Range<usize>),
}

impl<'a> Record<'a> {
    /// Returns false if the datum is something other than a record, such as an array of them.
    pub fn read(&mut self, plan: &'a Plan, datum: &'a [u8]) -> Result<bool, Malformed> {
        let mut cursor = Cursor::new(plan, datum);
        let Node::Record(members) = cursor.branch(plan.root)? else { return Ok(false) };
        self.gather(members, false, &mut cursor)?;
        cursor.end().map(|()| true)
    }

    fn gather(&mut self, members: &'a [Member], in_data: bool, cursor: &mut Cursor<'a>) -> Result<(), Malformed> {
        for member in members {
            match cursor.branch(member.node)? {
                Node::Null => {}
                Node::Record(members) if member.field == Some(Field::data) && !in_data => {
                    self.gather(members, true, cursor)?;
                }
                Node::Time(to_micros) if member.field == Some(Field::time) && !in_data => {
                    self.time = Some(Time::from_micros(to_micros(cursor.long()?)).within_calendar());
                }
                node => {
                    let value = self.piece(member, node, cursor)?;
                    self.entries.push(Entry { member, in_data, value });
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn piece(&mut self, member: &Member, node: &'a Node, cursor: &mut Cursor<'a>) -> Result<Piece<'a>, Malformed> {
        let before = *cursor;
        if let Node::String | Node::Bytes(None) = node
            && let Ok(text) = str::from_utf8(cursor.bytes(None)?)
        {
            return Ok(Piece::Text(text));
        }
        *cursor = before;
        if matches!(node, Node::Long) && member.field.is_none() {
            // It is only reported as unknown, for which its name is enough.
            return cursor.long().map(|_| Piece::Text(""));
        }
        let start = self.json.text.len();
        self.json.text.reserve(128);
        cursor.write(node, &mut self.json, 0)?;
        Ok(Piece::Json(start..self.json.text.len()))
    }

    pub fn is_damaged(&self) -> bool {
        self.json.damaged
    }

    pub fn fill<'d>(&'d self, draft: &mut Draft<'d>, headers: &[(&str, &'d [u8])]) {
        draft.was_encoded = self.json.text.contains('"') && secrets::may_occur(self.json.text.as_bytes());
        for Entry { member, in_data, value } in &self.entries {
            let raw @ (Raw::Text(text) | Raw::Json(text)) = match value {
                Piece::Text(text) => Raw::Text(text),
                Piece::Json(range) => Raw::Json(&self.json.text[range.clone()]),
            };
            match member.field {
                Some(Field::data) if !in_data => native::read_data(text, draft),
                Some(field) if !(*in_data && field.is_attribute()) => draft.set(field, raw),
                // Beside `data`, other names are CloudEvents extensions and not mistakes.
                _ if !in_data && draft.get(Field::specversion).is_some() => {}
                _ => draft.set_unknown(member.name.as_str().into(), raw),
            }
        }
        native::read_attributes(headers, draft);
    }
}
