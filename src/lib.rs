//! runbound ends a run's access when the run ends. `docs/architecture.md` is the map of this crate.

pub mod config;
pub mod model;
