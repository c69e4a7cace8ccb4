//! The vocabulary that every other module shares: events in, journal entries, commands out.

mod revocation;
mod rules;
mod time;

pub use revocation::*;
pub use rules::*;
pub use time::*;

/// An id or other short string. Up to 24 bytes need no allocation.
pub type Text = compact_str::CompactString;
