//! The settings file.

mod files;

pub use files::{SettingsPath, as_utf8, read_secret, read_text};
