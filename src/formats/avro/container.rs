//! Avro container files, record by record.

use std::io::Read;

use apache_avro::Reader;
use apache_avro::writer::datum::GenericDatumWriter;

use super::plan::Plan;
use crate::formats::{Failure, MAX_RECORD_BYTES};

/// The library's own errors may quote what they read.
const DAMAGED: &str = "the Avro container is damaged or cut short, or has a block over 64 MiB";

pub struct Container<R> {
    reader: Reader<'static, R>,
    plan: Plan,
}

impl<R: Read> Container<R> {
    pub const MAGIC: &'static [u8] = b"Obj\x01";

    pub fn open(file: R) -> Result<Self, apache_avro::Error> {
        apache_avro::util::max_allocation_bytes(8 * MAX_RECORD_BYTES);
        let reader = Reader::new(file)?;
        Ok(Self { plan: Plan::new(reader.writer_schema(), &[])?, reader })
    }

    /// It goes through its encoding again, so that it gives the same JSON as it would from a topic.
    pub fn next_json(&mut self) -> Option<Result<String, String>> {
        let datum = self.reader.next()?.and_then(|value| {
            GenericDatumWriter::builder(self.reader.writer_schema()).validate(false).build()?.write_value_to_vec(value)
        });
        Some(match datum {
            Ok(datum) => self.plan.to_json(&datum).map(|json| json.text).map_err(|it| Failure::from(it).to_string()),
            Err(_) => Err(DAMAGED.to_owned()),
        })
    }
}
