//! The rules, as a fold over one shard's journal. No I/O, clock, randomness or hash-order iteration.
//!
//! An event only records facts on a row. `judge` then works out what follows from all the facts known, and when to
//! look again. That is why the order of arrival changes when a command comes, and not whether.

mod actions;
mod attempts;
mod authority;
mod changes;
mod chart;
mod children;
mod clock;
mod cluster;
mod context;
mod controls;
mod driver;
mod exposure;
mod families;
mod gate;
mod grant_list;
mod grants;
mod holds;
mod judge;
mod ledger;
mod limits;
mod measures;
mod queries;
mod record;
mod revocations;
mod run;
mod run_events;
mod shard;
mod sweep;
mod table;
mod terms;

pub use chart::{Chart, Lane, LaneEnd, Phase, Stretch};
pub use cluster::Cluster;
pub use context::{Effects, Notice, Settled, Silence};
pub use controls::{Impact, Pause, Restraints};
pub use driver::{Driver, ENGINE_VERSION, Snapshot};
pub use exposure::{AGE_BANDS, Exposure, ProviderExposure};
pub use ledger::{CredentialRecord, Locator};
pub use measures::{Deadline, FailureCause, Measure, Oldest, ScopeStage};
pub use queries::{Page, RunSearch, Status};
pub use record::*;
pub use revocations::{Closure, Handle};
pub use shard::Engine;
pub use sweep::SweptRun;
pub use table::LOOKAHEAD;
