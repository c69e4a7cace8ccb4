//! The files that `replay` and `inspect` are given.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};

use crate::audit::{EXPORT_START, Excerpt};
use crate::config::{Format, Settings, SourceSettings};
use crate::formats::{Decoder, RecordFile};

pub enum Replayable {
    Events(Vec<RecordFile>),
    Export(Excerpt),
}

struct Opened<'a> {
    name: &'a str,
    bytes: Box<dyn Read>,
    source: SourceSettings,
}

impl<'a> Opened<'a> {
    fn new(argument: &'a str, format: Option<&Format>, settings: &Settings) -> Result<Self> {
        let (source, path) = match argument.split_once('=').filter(|_| !Path::new(argument).exists()) {
            None => (settings.source_like(format.cloned().unwrap_or_default())?, argument),
            Some((name, path)) => (named(name, settings).with_context(|| format!("{argument} is not a file"))?, path),
        };
        Ok(match path {
            "-" => Self { name: "stdin", bytes: Box::new(io::stdin()), source },
            _ => Self {
                name: path,
                bytes: Box::new(File::open(path).with_context(|| format!("cannot read {path}"))?),
                source,
            },
        })
    }

    fn is_export(&mut self) -> Result<bool> {
        let mut start = Vec::new();
        let read = self.bytes.by_ref().take(EXPORT_START.len() as u64).read_to_end(&mut start);
        read.with_context(|| format!("cannot read {}", self.name))?;
        let is_export = start == EXPORT_START;
        self.bytes = Box::new(Cursor::new(start).chain(std::mem::replace(&mut self.bytes, Box::new(io::empty()))));
        Ok(is_export)
    }

    fn records(self, settings: &Settings) -> Result<RecordFile> {
        RecordFile::new(self.name, self.bytes, Decoder::new(self.source, &settings.avro)?)
    }
}

/// The argument is `FILE`, `FORMAT=FILE` or `TOPIC=FILE`, and the file `-` is stdin.
pub fn open(argument: &str, format: Option<&Format>, settings: &Settings) -> Result<RecordFile> {
    Opened::new(argument, format, settings)?.records(settings)
}

pub fn open_all(arguments: &[String], settings: &Settings) -> Result<Replayable> {
    let mut files = Vec::new();
    for argument in arguments {
        let mut opened = Opened::new(argument, None, settings)?;
        if opened.is_export()? {
            ensure!(arguments.len() == 1, "{} is an export, which cannot be merged with other files", opened.name);
            return Excerpt::from_export(opened.name, BufReader::new(opened.bytes)).map(Replayable::Export);
        }
        files.push(opened.records(settings)?);
    }
    Ok(Replayable::Events(files))
}

fn named(name: &str, settings: &Settings) -> Result<SourceSettings> {
    match settings.source_named(name) {
        Some(source) => Ok(source.clone()),
        None => settings.source_like(name.parse().map_err(Error::msg)?),
    }
}
