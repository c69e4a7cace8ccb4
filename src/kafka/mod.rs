//! The only importer of rdkafka. Each option that a guarantee rests on is set once, with its reason.

mod admin;
mod connection;
mod group;
mod native;
mod reader;
mod writer;

pub use admin::{Admin, Bounds, TopicSpec};
pub use connection::{Connection, Names};
pub use group::{Commit, Member};
pub use native::{EmbeddedBroker, Polled, ReadError, Received, TopicInfo, exit_at_once};
pub use reader::{GATHERING_TIME, Reader};
pub use writer::{Delivery, Pending, Receipt, Writer};
