//! One of runbound's own secrets. It is read at each use, so that rotating its file needs no restart.

use anyhow::{Result, ensure};
use secrecy::SecretString;

use super::driver::Fault;
use crate::config::{SettingsPath, read_secret};

pub(super) struct Secret {
    name: &'static str,
    file: Option<SettingsPath>,
    variable: Option<String>,
}

impl Secret {
    pub fn new(name: &'static str, file: &Option<SettingsPath>, variable: &Option<String>) -> Result<Self> {
        ensure!(file.is_some() != variable.is_some(), "set one of `{name}_file` and `{name}_env`");
        Ok(Self { name, file: file.clone(), variable: variable.clone() })
    }

    /// A missing secret pauses its own lane, and leaves the other providers working.
    pub fn read(&self) -> Result<SecretString, Fault> {
        read_secret(self.name, self.file.as_ref(), self.variable.as_deref())
            .map_err(|error| Fault::unavailable(format!("{error:#}")))
    }
}
