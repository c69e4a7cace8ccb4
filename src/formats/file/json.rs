//! Splits a file into JSON objects: one to a line, pretty-printed, or in an array. A broken one costs only itself.

use std::io::{self, BufRead, BufReader, Read};

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use crate::formats::search::find;
use crate::formats::{MAX_RECORD_BYTES, too_large};

/// A longer line is read in pieces, so that a whole array on one line needs no more memory than its largest object.
const PIECE_BYTES: u64 = 1024 * 1024;
const JWT_START: &[u8] = b"eyJ";

pub struct JsonRecords<R> {
    file: BufReader<R>,
    piece: Vec<u8>,
    scanned: usize,
    line: u64,
    starts_line: bool,
    record: Vec<u8>,
    /// How much of the file's buffer the last record was, if it was lent from there.
    lent: usize,
}

/// Its first line, and its bytes or why it has none.
pub type FileRecord<'a> = (u64, Result<&'a [u8], String>);

impl<R: Read> JsonRecords<R> {
    pub fn new(file: BufReader<R>) -> Self {
        Self { file, piece: Vec::new(), scanned: 0, line: 0, starts_line: true, record: Vec::new(), lent: 0 }
    }

    /// Returns false at the end of the file.
    fn read_piece(&mut self) -> io::Result<bool> {
        self.starts_line = self.piece.last().is_none_or(|last| *last == b'\n');
        self.line += u64::from(self.starts_line);
        self.piece.clear();
        self.scanned = 0;
        Ok(self.file.by_ref().take(PIECE_BYTES).read_until(b'\n', &mut self.piece)? > 0)
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        if self.scanned == self.piece.len() {
            self.read_piece()?;
        }
        Ok(self.piece.get(self.scanned).copied())
    }

    /// Whether more has been read from the file than has been handed over.
    pub fn has_read_ahead(&self) -> bool {
        self.file.buffer().len() > self.lent || !self.piece[self.scanned..].trim_ascii_start().is_empty()
    }

    pub fn next_record(&mut self) -> io::Result<Option<FileRecord<'_>>> {
        self.file.consume(std::mem::take(&mut self.lent));
        if self.scanned == self.piece.len()
            && self.piece.ends_with(b"\n")
            && let Some(length) = line_of_one_object(self.file.buffer())
        {
            (self.lent, self.line) = (length, self.line + 1);
            return Ok(Some((self.line, Ok(&self.file.buffer()[..length]))));
        }
        while let Some(byte) = self.peek()? {
            let line = self.line;
            match byte {
                b'{' if self.scanned == 0 && line_of_one_object(&self.piece).is_some() => {
                    self.scanned = self.piece.len();
                    return Ok(Some((line, Ok(&self.piece))));
                }
                b'{' => return Ok(Some((line, if self.scan_object()? { Ok(&self.record) } else { Err(too_large()) }))),
                b'[' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
                // Files that were joined keep their byte-order marks.
                _ if self.piece[self.scanned..].starts_with("\u{feff}".as_bytes()) => self.scanned += 2,
                // A saved stream of server-sent events.
                _ if self.piece[self.scanned..].starts_with(b"data:") => self.scanned += 4,
                // A JWT is the one record that is not an object. In an array it has quotes.
                b'"' if self.piece[self.scanned + 1..].starts_with(JWT_START) => {}
                _ if self.piece[self.scanned..].starts_with(JWT_START) => {
                    let rest = &self.piece[self.scanned..];
                    let length = rest.iter().position(|byte| b"\"\r\n ".contains(byte)).unwrap_or(rest.len());
                    self.scanned = self.piece.len().min(self.scanned + length + 1);
                    return Ok(Some((line, Ok(&rest[..length]))));
                }
                _ => {
                    while !self.piece.ends_with(b"\n") && self.read_piece()? {}
                    self.scanned = self.piece.len();
                    return Ok(Some((line, Err("not a JSON object".to_owned()))));
                }
            }
            self.scanned += 1;
        }
        Ok(None)
    }

    /// Gathers one object, or as much of a broken one as is certainly its own. Returns false if it is too large.
    fn scan_object(&mut self) -> io::Result<bool> {
        self.record.clear();
        let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
        while let Some(byte) = self.peek()? {
            let starts_another = byte == b'{' && self.scanned == 0 && self.starts_line && depth > 0;
            if starts_another {
                break;
            }
            self.scanned += 1;
            if self.record.len() <= MAX_RECORD_BYTES {
                self.record.push(byte);
            }
            match byte {
                _ if std::mem::take(&mut escaped) => {}
                b'\\' if in_string => escaped = true,
                b'"' => in_string = !in_string,
                b'\n' => in_string = false,
                b'{' if !in_string => depth += 1,
                b'}' if !in_string => depth -= 1,
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
        Ok(self.record.len() <= MAX_RECORD_BYTES)
    }
}

/// The length of the first line, if it starts with a brace that closes at its end, going by braces alone. That spares
/// most lines the scan.
fn line_of_one_object(bytes: &[u8]) -> Option<usize> {
    let mut depth = 0_isize;
    let is_last = |at: usize| {
        depth += if bytes[at] == b'{' { 1 } else { -1 };
        depth == 0 || bytes[at] == b'\n'
    };
    if !bytes.starts_with(b"{") {
        return None;
    }
    let last = dispatch!(Level::new(), simd => {
        find::<64, 64>(bytes, #[inline(always)] |chunk| braces_and_line_ends(simd, chunk), is_last)
    })?;
    let after = bytes[last..].strip_prefix(b"}")?;
    let end = after.iter().position(|byte| *byte == b'\n' || !byte.is_ascii_whitespace())?;
    (after[end] == b'\n').then_some(last + end + 2)
}

#[inline(always)]
fn braces_and_line_ends<S: Simd>(simd: S, chunk: &[u8; 64]) -> u64 {
    let chunk = u8x64::from_slice(simd, chunk);
    (chunk.simd_eq(b'{') | chunk.simd_eq(b'}') | chunk.simd_eq(b'\n')).to_bitmask()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each record's line, and its `n` if it is valid JSON.
    fn read(file: &str) -> Vec<(u64, Option<u64>)> {
        let found = read_buffered(file, 64 * 1024);
        for capacity in (1..20).filter(|_| file.len() < 100) {
            assert_eq!(read_buffered(file, capacity), found, "{capacity} bytes at a time");
        }
        found
    }

    fn read_buffered(file: &str, capacity: usize) -> Vec<(u64, Option<u64>)> {
        let mut records = JsonRecords::new(BufReader::with_capacity(capacity, file.as_bytes()));
        let mut found = Vec::new();
        while let Some((line, record)) = records.next_record().unwrap() {
            let json = record.ok().and_then(|bytes| serde_json::from_slice::<serde_json::Value>(bytes).ok());
            found.push((line, json.map(|json| json["n"].as_u64().unwrap())));
        }
        found
    }

    #[test]
    fn every_usual_layout_gives_the_same_objects() {
        for file in [
            "{\"n\":1}\n{\"n\":2}",
            "\r\n{\"n\":1}\r\n\r\n  {\"n\":2}  \r\n",
            "{\"n\":1}\r{\"n\":2}\r",
            "data: {\"n\":1}\n\ndata:{\"n\":2}\n",
            "{\"n\":1} {\"n\":2}\n",
            "{\"n\":1},\n{\"n\":2},\n",
            "[{\"n\":1},{\"n\":2}]",
            "[\n{\"n\":1},\n{\"n\":2}\n]\n",
            "{\n  \"s\": \"}\\\"{\",\n  \"n\": 1\n}\n{\"o\":{}\n ,\"n\": 2}",
            "{\"n\":1}\n\u{feff}{\"n\":2}\n",
        ] {
            assert_eq!(read(file).iter().map(|(_, n)| *n).collect::<Vec<_>>(), [Some(1), Some(2)], "{file:?}");
        }
    }

    #[test]
    fn a_broken_line_costs_only_itself() {
        for broken in ["{\"n\":", "{\"n\":\"cut sho", "{\"o\":{\"n\":1}", "oops", "{\"n\":1,}"] {
            assert_eq!(read(&format!("{{\"n\":1}}\n{broken}\n{{\"n\":3}}\n")), [(1, Some(1)), (2, None), (3, Some(3))]);
        }
    }

    #[test]
    fn the_size_limit_is_for_one_object_and_not_for_a_line() {
        let padded = |bytes| format!("{{\"n\":1,\"pad\":\"{}\"}}", "x".repeat(bytes));
        let array = format!("[{}]", vec![padded(MAX_RECORD_BYTES / 2); 3].join(","));
        assert_eq!(read(&array), [(1, Some(1)); 3]);
        assert_eq!(read(&format!("{}\n{{\"n\":2}}", padded(MAX_RECORD_BYTES))), [(1, None), (2, Some(2))]);
    }
}
