//! Avro in and out. A record is read by its writer's schema alone, field by name, so any version of a schema reads.

mod commands;
mod container;
mod datum;
mod native;
mod plan;
mod registry;
mod schemas;

pub use commands::{AvroCommands, id_and_time, unframed};
pub use container::Container;
pub use native::Record;
pub use plan::Plan;
pub use schemas::{Payload, Schemas, is_framed};
