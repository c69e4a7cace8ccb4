//! Checkpoints: their format, and their copy on disk. The only importer of sled.

mod checkpoint;
mod compressing;
mod disk;

pub use checkpoint::{Checkpoint, Manifest, decode_versioned, encode_versioned};
pub use disk::StateFolder;
