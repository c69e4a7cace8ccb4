//! Looking back: events and journals run through the engine again, with no side effects.

mod files;
mod inspect;

pub use files::{Report, replay_files};
pub use inspect::Inspection;
