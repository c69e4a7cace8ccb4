//! `runbound serve`: the threads that join Kafka to the engine.
//!
//! ```text
//! survey ──▶ sources ──▶ journal ──▶ restore ──▶ shards ──▶ commands
//!            (intake)       ownership ──┘           ├─────▶ checkpoints
//!                                                   └─────▶ dispatch ──▶ providers, and outcomes to the journal
//! ```

mod ages;
mod calls;
pub mod check;
mod checkpoints;
mod clock;
mod controls;
mod cursors;
mod dispatch;
mod gauges;
mod health;
pub mod intake;
mod lifecycle;
mod node;
mod output;
mod ownership;
mod pace;
mod restore;
mod rhythm;
mod shards;
mod sources;
mod survey;
mod tally;
mod topics;

pub use checkpoints::{Shelf, fetch as fetch_checkpoint};
pub use lifecycle::Service;
pub use node::{Node, ShardCell, Unavailable};
