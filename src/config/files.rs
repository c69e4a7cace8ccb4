//! Settings that name files: paths relative to the settings file, and secrets.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use secrecy::SecretString;
use serde::{Deserialize, Deserializer};

thread_local! {
    /// Serde passes no context down, so the folder of the file being read waits here.
    static FOLDER: RefCell<PathBuf> = RefCell::default();
}

/// A path from the settings, resolved against the settings file's folder.
#[derive(Clone, Debug, PartialEq)]
pub struct SettingsPath(PathBuf);

pub(super) fn relative_to<T>(folder: &Path, read: impl FnOnce() -> T) -> T {
    FOLDER.set(folder.to_owned());
    let value = read();
    FOLDER.take();
    value
}

impl<'de> Deserialize<'de> for SettingsPath {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let path = PathBuf::deserialize(from)?;
        Ok(Self(FOLDER.with_borrow(|folder| folder.join(path))))
    }
}

impl From<PathBuf> for SettingsPath {
    fn from(path: PathBuf) -> Self {
        Self(path)
    }
}

impl Deref for SettingsPath {
    type Target = Path;
    fn deref(&self) -> &Path {
        &self.0
    }
}

/// Drops a byte-order mark, and turns UTF-16 that has one into UTF-8.
pub fn as_utf8(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn read_text(path: &Path) -> Result<String> {
    File::open(path)
        .and_then(|file| io::read_to_string(as_utf8(file)))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Reads the secret that the settings `<name>_file` or `<name>_env` point to.
pub fn read_secret(name: &str, file: Option<&SettingsPath>, variable: Option<&str>) -> Result<SecretString> {
    let text = match (file, variable) {
        (Some(file), None) => read_text(file).with_context(|| format!("`{name}_file`"))?,
        (None, Some(variable)) => std::env::var(variable)
            .ok()
            .with_context(|| format!("`{name}_env`: the variable that it names is not set"))?,
        _ => bail!("set one of `{name}_file` and `{name}_env`"),
    };
    ensure!(!text.trim().is_empty(), "the secret `{name}` is empty");
    Ok(text.trim().into())
}
