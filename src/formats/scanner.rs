//! Steps through JSON text and says where each value is, without building any.
//!
//! Events are mostly strings without escapes and lists of them, and those it reads itself: jiter, the quickest crate
//! tried, takes over half as many instructions again. Every other value is serde_json's to judge.

use std::hint::cold_path;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16};
use serde_json::value::RawValue;

use super::draft::Raw;
use super::search::find;

/// The text is not JSON, or not the kind of value that was asked for.
#[derive(Debug)]
pub struct Unexpected;

/// Holds what is left of the text. Nothing that is not inlined borrows it, so it stays in registers.
#[derive(Clone, Copy)]
pub struct Scanner<'a>(&'a str);

pub type Brackets = (char, char);
pub const OBJECT: Brackets = ('{', '}');
pub const LIST: Brackets = ('[', ']');

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self(text)
    }

    #[inline(always)]
    fn takes(&mut self, sign: char) -> bool {
        let rest = self.0.strip_prefix(sign).or_else(|| {
            cold_path();
            self.0 = after_white_space(self.0);
            self.0.strip_prefix(sign)
        });
        rest.map(|rest| self.0 = rest).is_some()
    }

    #[inline(always)]
    fn expect(&mut self, sign: char) -> Result<(), Unexpected> {
        if self.takes(sign) { Ok(()) } else { Err(Unexpected) }
    }

    /// Enters an object or a list, and returns whether it holds anything.
    #[inline(always)]
    pub fn enter(&mut self, (opening, closing): Brackets) -> Result<bool, Unexpected> {
        self.expect(opening).map(|()| !self.takes(closing))
    }

    #[inline(always)]
    pub fn is_at(mut self, (opening, _): Brackets) -> bool {
        self.takes(opening)
    }

    /// After a value. Returns whether another follows.
    #[inline(always)]
    pub fn step(&mut self, (_, closing): Brackets) -> Result<bool, Unexpected> {
        if self.takes(',') { Ok(true) } else { self.expect(closing).map(|()| false) }
    }

    /// Unless it is plain text, it may be no string at all.
    #[inline(always)]
    pub fn name(&mut self) -> Result<Raw<'a>, Unexpected> {
        let name = self.value()?;
        self.expect(':').map(|()| name)
    }

    #[inline(always)]
    pub fn value(&mut self) -> Result<Raw<'a>, Unexpected> {
        if let Some(plain) = self.plain_string() {
            return Ok(Raw::Text(plain));
        }
        cold_path();
        let json;
        (json, self.0) = self.split_other()?;
        Ok(Raw::Json(json))
    }

    /// Nothing but white space may be left.
    pub fn finish(self) -> Result<(), Unexpected> {
        if after_white_space(self.0).is_empty() { Ok(()) } else { Err(Unexpected) }
    }

    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a str> {
        let mut within = *self;
        within.expect('"').ok()?;
        let (plain, rest) = within.0.split_at_checked(find::<16, 16>(within.0.as_bytes(), special_bytes, |_| true)?)?;
        self.0 = rest.strip_prefix('"')?;
        Some(plain)
    }

    fn after_plain_list(mut self) -> Option<&'a str> {
        let mut has_entry = self.enter(LIST).ok()?;
        while has_entry {
            self.plain_string()?;
            has_entry = self.step(LIST).ok()?;
        }
        Some(self.0)
    }

    /// The next value, and what follows it.
    #[inline(never)]
    fn split_other(self) -> Result<(&'a str, &'a str), Unexpected> {
        let text = after_white_space(self.0);
        let length = match self.after_plain_list() {
            Some(rest) => text.len() - rest.len(),
            None => {
                let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
                values.next().and_then(Result::ok).ok_or(Unexpected)?.get().len()
            }
        };
        Ok(text.split_at(length))
    }
}

#[inline(always)]
fn after_white_space(mut text: &str) -> &str {
    while matches!(text.as_bytes(), [b' ' | b'\n' | b'\r' | b'\t', ..]) {
        text = &text[1..];
    }
    text
}

/// Those that end a plain string. Most strings fit one vector, so choosing a wider one would cost more than it saves.
#[inline(always)]
fn special_bytes(chunk: &[u8; 16]) -> u64 {
    dispatch!(const { Level::baseline() }, simd => {
        let chunk = u8x16::from_slice(simd, chunk);
        (chunk.simd_eq(b'"') | chunk.simd_eq(b'\\') | chunk.simd_le(0x1f)).to_bitmask()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value};

    use super::*;

    fn build(json: &mut Scanner) -> Result<Value, Unexpected> {
        let (mut members, mut entries) = (Map::new(), Vec::new());
        let whole = |raw| match raw {
            Raw::Text(text) => Ok(Value::from(text)),
            Raw::Json(other) => serde_json::from_str(other).map_err(|_| Unexpected),
        };
        let Some(brackets) = [OBJECT, LIST].into_iter().find(|brackets| json.is_at(*brackets)) else {
            return whole(json.value()?);
        };
        let mut has_more = json.enter(brackets)?;
        while has_more {
            match brackets {
                OBJECT => drop(members.insert(json.name()?.text().ok_or(Unexpected)?.into(), build(json)?)),
                _ => entries.push(build(json)?),
            }
            has_more = json.step(brackets)?;
        }
        Ok(if brackets == OBJECT { members.into() } else { entries.into() })
    }

    #[test]
    fn it_agrees_with_serde_json_on_damaged_text() {
        let whole = r#" {"a":"plain, and longer than sixteen", "b\n":[1,"é",{}],"":{"c":null,"d":"\u00e9\"","e":[],"f":[ "g" ,"h"]}} "#;
        let pieces = ["\"", "\\", "{", "}", "[", "]", ",", ":", " ", "\n", "\u{1}", "\u{1f}", "\u{7f}", "é", "1", ""];
        let (mut random, mut valid) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut text = whole.to_owned();
            for _ in 0..random.usize(0..3) {
                let start = text.floor_char_boundary(random.usize(..=text.len()));
                let end = text.ceil_char_boundary(start + random.usize(0..3));
                text.replace_range(start..end, pieces[random.usize(..pieces.len())]);
            }
            let mut json = Scanner::new(&text);
            let ours = build(&mut json).and_then(|value| json.finish().map(|()| value)).ok();
            valid += usize::from(ours.is_some());
            assert_eq!(ours, serde_json::from_str(&text).ok(), "{text}");
            for (start, _) in text.match_indices('[') {
                let ours = Scanner::new(&text[start..]).split_other().ok().map(|(list, _)| list);
                let theirs = serde_json::Deserializer::from_str(&text[start..]).into_iter::<&RawValue>().next();
                assert_eq!(ours, theirs.unwrap().ok().map(RawValue::get), "{text}");
            }
        }
        assert!((8_000..16_000).contains(&valid), "{valid}");
    }
}
