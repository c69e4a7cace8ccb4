//! A file's records: JSON in any usual layout, dumps of Kafka records, an Avro container, or one framed Avro record.

mod dump;
mod json;

use std::io::{self, BufReader, Cursor, Read};

use anyhow::{Context, Result};

use self::dump::Dump;
use self::json::JsonRecords;
use super::avro::{Container, is_framed};
use super::{Decoded, Decoder, Input, MAX_RECORD_BYTES};
use crate::config::as_utf8;
use crate::model::{Place, Text};

/// Enough for the longest framing.
const START_BYTES: u64 = 17;

type Bytes = Box<dyn Read>;

pub struct RecordFile {
    name: Text,
    records: Records,
    decoder: Decoder,
}

enum Records {
    Json(JsonRecords<Bytes>),
    /// With the count of records read, which stands in for a line.
    Container(Box<Container<BufReader<Bytes>>>, u64),
    Framed(Option<Vec<u8>>),
}

impl Records {
    fn open(mut file: impl Read + 'static) -> Result<Self> {
        let mut start = Vec::new();
        file.by_ref().take(START_BYTES).read_to_end(&mut start)?;
        let mut file = Cursor::new(start.clone()).chain(file);
        let buffered = |file: Bytes| BufReader::with_capacity(64 * 1024, file);
        Ok(if start.starts_with(Container::<io::Empty>::MAGIC) {
            Self::Container(Container::open(buffered(Box::new(file)))?.into(), 0)
        } else if is_framed(&start) {
            let mut record = Vec::new();
            file.by_ref().take(MAX_RECORD_BYTES as u64 + 1).read_to_end(&mut record)?;
            Self::Framed(Some(record))
        } else {
            Self::Json(JsonRecords::new(buffered(Box::new(as_utf8(file)))))
        })
    }
}

impl RecordFile {
    pub fn new(name: &str, file: impl Read + 'static, decoder: Decoder) -> Result<Self> {
        Ok(Self {
            name: name.into(),
            records: Records::open(file).with_context(|| format!("cannot read {name}"))?,
            decoder,
        })
    }

    /// Whether the next record may be long in coming, as from a pipe.
    pub fn may_wait(&self) -> bool {
        !matches!(&self.records, Records::Json(records) if records.has_read_ahead())
    }

    /// Hands over all that the next record gives, and a way to name its place. Returns false at the end of the file.
    pub fn read_record(&mut self, out: &mut dyn FnMut(Decoded, &dyn Fn() -> Place)) -> Result<bool> {
        let (name, json, framed) = (&self.name, &mut String::new(), &mut Vec::new());
        let next = match &mut self.records {
            Records::Json(records) => records.next_record().with_context(|| format!("cannot read {name}"))?,
            Records::Container(container, count) => container.next_json().map(|record| {
                *count += 1;
                (*count, record.map(|record| keep(json, record).as_bytes()))
            }),
            Records::Framed(record) => record.take().map(|record| (1, Ok(keep(framed, record).as_slice()))),
        };
        let Some((line, record)) = next else { return Ok(false) };
        let out = &mut |decoded| out(decoded, &|| Place::File { file: name.clone(), line });
        let decoded = match record.map(|value| (value, Dump::recognise(value))) {
            Ok((_, Some(dump))) => dump.as_input(|input| self.decoder.decode_patiently(input, out)),
            Ok((value, None)) => self.decoder.decode_patiently(Input { value, ..Input::default() }, out),
            Err(cause) => {
                out(Decoded::Rejected(cause));
                Ok(())
            }
        };
        decoded.map(|()| true).with_context(|| format!("cannot decode {name}, line {line}"))
    }
}

fn keep<T>(place: &mut T, value: T) -> &T {
    *place = value;
    place
}
