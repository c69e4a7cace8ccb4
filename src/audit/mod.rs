//! Looking back: events and journals run through the engine again, with no side effects.

mod files;

pub use files::{EventFile, Report, replay_files};
