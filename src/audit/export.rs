//! A period of the journal as JSON Lines, and back. Nothing is lost, so a replay gives the very same commands.
//!
//! Events are ordinary CloudEvents. The other entries, and the state at the start of the period, travel in base64.

use std::io::{BufRead, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::journal::Journal;
use super::replay::{Excerpt, name_record};
use super::text::fields_of;
use crate::engine::Driver;
use crate::model::{Batches, Caller, Entry, Event, EventType, Message, Origin, Position, Record, Rules, Text, Time};
use crate::store::{Checkpoint, decode_versioned, encode_versioned};

/// How every export begins.
pub const EXPORT_START: &[u8] = br#"{"specversion":"1.0","type":"runbound.export","#;
const HEADER: &str = "runbound.export";
const STATE_PAGE: &str = "runbound.state.page";
const STATE: &str = "runbound.state";
const ENTRY: &str = "runbound.entry";
const END: &str = "runbound.export.end";
const PAGE_BYTES: usize = 48 * 1024;
const MAX_LINE_BYTES: u64 = 16 * 1024 * 1024;
const MAX_SHARDS: u64 = 1024;

#[derive(Default, Serialize, Deserialize)]
struct Line {
    specversion: Text,
    r#type: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recordedtime: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shard: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    data: Value,
    /// What only runbound reads.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    runbound: String,
}

/// What the journal knows of an event besides the event.
type Provenance = (Option<Origin>, bool, Option<Box<Caller>>);

impl Line {
    fn new(kind: &str, data: Value) -> Self {
        Self { specversion: "1.0".into(), r#type: kind.into(), data, ..Self::default() }
    }

    fn carrying(self, value: &impl Serialize) -> Self {
        Self { runbound: BASE64_STANDARD.encode(encode_versioned(value)), ..self }
    }

    fn carried<T: DeserializeOwned>(&self) -> Result<T> {
        let bytes = BASE64_STANDARD.decode(&self.runbound).map_err(anyhow::Error::from);
        bytes.and_then(|bytes| decode_versioned(&bytes)).context("its `runbound` attribute")
    }

    fn of(origin: Option<Origin>, entry: Entry) -> Self {
        match entry {
            Entry::Event(event) => {
                let Event { id, source, time, from_orchestrator, caller, body } = *event;
                let provenance: Provenance = (origin, from_orchestrator, caller);
                let line = Self::new(body.event_type().into(), fields_of(&body).into());
                Self { id, source, time, ..line.carrying(&provenance) }
            }
            Entry::Mark(_) | Entry::Message(Message::Ping { .. } | Message::Pong { .. }) => {
                Self::new(ENTRY, Value::Null).carrying(&(origin, entry))
            }
            _ => Self::new(ENTRY, json!(entry)).carrying(&(origin, entry)),
        }
    }

    fn into_entry(self) -> Result<(Option<Origin>, Entry)> {
        if self.r#type == ENTRY {
            return self.carried();
        }
        let event_type: EventType = self.r#type.parse().ok().context("its `type` is not known")?;
        let (origin, from_orchestrator, caller): Provenance = self.carried()?;
        let Self { id, source, time, data, .. } = self;
        let body = event_type.deserialize_fields(data).context("its `data`")?;
        Ok((origin, Entry::Event(Event { id, source, time, from_orchestrator, caller, body }.into())))
    }

    fn position(&self) -> Option<Position> {
        Some(Position { partition: self.shard?, offset: self.offset? })
    }

    fn write(&self, out: &mut impl Write) -> std::io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        out.write_all(b"\n")
    }
}

impl Journal {
    pub fn export(&self, out: &mut impl Write) -> Result<()> {
        let Excerpt { drivers, records } = self.excerpt()?;
        let about = json!({"shards": drivers.len(), "from": self.period.from, "to": self.period.to});
        Line::new(HEADER, about).write(out)?;
        for (shard, driver) in (0..).zip(drivers).filter(|(_, driver)| driver.next_offset() > 0) {
            let Checkpoint { manifest, bytes } = Checkpoint::of(&driver.snapshot(), self.id, shard)?;
            for page in bytes.chunks(PAGE_BYTES) {
                Line::new(STATE_PAGE, Value::Null).carrying(&page).write(out)?;
            }
            Line::new(STATE, Value::Null).carrying(&manifest).write(out)?;
        }
        let mut entries = 0_u64;
        for record in records {
            let (position, bytes) = record?;
            let record = Record::open(&bytes).with_context(|| name_record(position))?;
            let (recordedtime, shard, offset) = (Some(record.arrival), Some(position.partition), Some(position.offset));
            for pair in record {
                let (origin, entry) = pair.with_context(|| name_record(position))?;
                Line { recordedtime, shard, offset, ..Line::of(origin, entry) }.write(out)?;
                entries += 1;
            }
        }
        Ok(Line::new(END, json!({"entries": entries})).write(out)?)
    }
}

struct ExportFile<R> {
    name: String,
    file: R,
    line_number: u64,
    next: Line,
    shards: u32,
    entries: u64,
}

impl<R: BufRead> ExportFile<R> {
    /// Returns the line that was next.
    fn advance(&mut self) -> Result<Line> {
        let mut text = Vec::new();
        self.file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text)?;
        self.line_number += 1;
        ensure!(!text.is_empty(), "the export is cut short");
        Ok(std::mem::replace(&mut self.next, serde_json::from_slice(&text)?))
    }

    fn located<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        read(self).with_context(|| format!("{}, near line {}", self.name, self.line_number))
    }

    fn read_start(&mut self) -> Result<Vec<Driver>> {
        self.advance()?;
        let shards = self.advance()?.data["shards"].as_u64().filter(|shards| (1..=MAX_SHARDS).contains(shards));
        self.shards = shards.context("the export does not say how many shards it has")? as u32;
        let mut drivers: Vec<_> =
            (0..self.shards).map(|shard| Driver::new(shard, self.shards, Rules::default())).collect();
        let mut pages = Vec::new();
        loop {
            match self.next.r#type.as_str() {
                STATE_PAGE => pages.extend(self.advance()?.carried::<Vec<u8>>()?),
                STATE => {
                    let checkpoint = Checkpoint::verified(self.advance()?.carried()?, std::mem::take(&mut pages))?;
                    let driver =
                        drivers.get_mut(checkpoint.manifest.shard as usize).context("there is no such shard")?;
                    *driver = checkpoint.open()?.into();
                }
                _ => return Ok(drivers),
            }
        }
    }

    fn read_record(&mut self) -> Result<Option<(Position, Vec<u8>)>> {
        if self.next.r#type == END {
            let written = &self.next.data["entries"];
            ensure!(*written == self.entries, "the export had {written} entries, and now has {}", self.entries);
            ensure!(self.file.fill_buf()?.trim_ascii().is_empty(), "more follows the end of the export");
            return Ok(None);
        }
        let position = self.next.position().filter(|position| position.partition < self.shards);
        let Some((position, arrival)) = position.zip(self.next.recordedtime) else {
            bail!("it lacks a valid `shard`, `offset` or `recordedtime`")
        };
        let (mut batch, mut record) = (Batches::new(1), Vec::new());
        while self.next.position() == Some(position) {
            let (origin, entry) = self.advance()?.into_entry()?;
            batch.push_to(0, origin, &entry);
            self.entries += 1;
        }
        batch.flush(arrival, |_, bytes| record = bytes.to_vec());
        Ok(Some((position, record)))
    }
}

impl Excerpt {
    /// Reads a file that begins with [`EXPORT_START`].
    pub fn from_export(name: &str, file: impl BufRead + 'static) -> Result<Self> {
        let mut file =
            ExportFile { name: name.into(), file, line_number: 0, next: Line::default(), shards: 0, entries: 0 };
        let drivers = file.located(ExportFile::read_start)?;
        let records = std::iter::from_fn(move || file.located(ExportFile::read_record).transpose());
        Ok(Self { drivers, records: Box::new(records) })
    }
}
