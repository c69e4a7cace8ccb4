//! The files that `replay` and `inspect` are given.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Error, Result};

use crate::config::{Format, Settings, SourceSettings};
use crate::formats::{Decoder, RecordFile};

/// The argument is `FILE`, `FORMAT=FILE` or `TOPIC=FILE`, and the file `-` is stdin.
pub fn open(argument: &str, format: Option<&Format>, settings: &Settings) -> Result<RecordFile> {
    let (source, path) = match argument.split_once('=').filter(|_| !Path::new(argument).exists()) {
        None => (settings.source_like(format.cloned().unwrap_or_default())?, argument),
        Some((name, path)) => (named(name, settings).with_context(|| format!("{argument} is not a file"))?, path),
    };
    let decoder = Decoder::new(source, &settings.avro)?;
    match path {
        "-" => RecordFile::new("stdin", io::stdin(), decoder),
        _ => RecordFile::new(path, File::open(path).with_context(|| format!("cannot read {path}"))?, decoder),
    }
}

fn named(name: &str, settings: &Settings) -> Result<SourceSettings> {
    match settings.source_named(name) {
        Some(source) => Ok(source.clone()),
        None => settings.source_like(name.parse().map_err(Error::msg)?),
    }
}
