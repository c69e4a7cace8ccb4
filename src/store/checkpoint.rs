//! A shard's snapshot as bytes: postcard within zstd, under a manifest that starts with the format version.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::compressing::Compressing;
use crate::engine::Snapshot;
use crate::model::{TopicId, encode};

const CHECKPOINT_VERSION: u8 = 1;
/// A snapshot grows by `Option`s at its end. One that was written before them reads a zero, which is `None`, for each.
const ABSENT_SECTIONS: [u8; 8] = [0; 8];
/// Buffers start large. Room that is never written does not become resident, while growing leaves a copy behind.
const AMPLE_BYTES_PER_RUN: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// With another journal or shard, it is somebody else's.
    pub journal: TopicId,
    pub shard: u32,
    /// The first journal record that it does not hold.
    pub next_offset: u64,
    pub running_hash: [u8; 32],
    /// Of all its pages, in order.
    pub digest: [u8; 32],
}

#[derive(Clone)]
pub struct Checkpoint {
    pub manifest: Manifest,
    pub bytes: Vec<u8>,
}

impl Checkpoint {
    pub fn of(snapshot: &Snapshot, journal: TopicId, shard: u32) -> Result<Self> {
        let bytes = postcard::serialize_with_flavor(
            snapshot,
            Compressing::with_capacity(snapshot.runs() * AMPLE_BYTES_PER_RUN)?,
        )?;
        let (next_offset, running_hash) = (snapshot.next_offset(), snapshot.running_hash());
        Ok(Self {
            manifest: Manifest { journal, shard, next_offset, running_hash, digest: blake3::hash(&bytes).into() },
            bytes,
        })
    }

    /// Joins a manifest to its pages, if they are whole.
    pub fn verified(manifest: Manifest, bytes: Vec<u8>) -> Result<Self> {
        ensure!(blake3::hash(&bytes) == manifest.digest, "its pages do not match their digest");
        Ok(Self { manifest, bytes })
    }

    pub fn open(self) -> Result<Snapshot> {
        let mut encoded = Vec::with_capacity(2 * self.bytes.len());
        zstd::stream::copy_decode(&*self.bytes, &mut encoded).context("it does not decompress")?;
        drop(self.bytes);
        encoded.extend(ABSENT_SECTIONS);
        let snapshot: Snapshot = postcard::from_bytes(&encoded).context("it does not decode")?;
        let position = (snapshot.next_offset(), snapshot.running_hash());
        ensure!(
            position == (self.manifest.next_offset, self.manifest.running_hash),
            "it is not what its manifest says"
        );
        Ok(snapshot)
    }
}

pub fn encode_versioned(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![CHECKPOINT_VERSION];
    encode(value, &mut bytes);
    bytes
}

pub fn decode_versioned<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&CHECKPOINT_VERSION, rest)) => postcard::from_bytes(rest).context("it is damaged"),
        Some((version, _)) => {
            bail!("it has format version {version}, and this build reads version {CHECKPOINT_VERSION}")
        }
        None => bail!("it is empty"),
    }
}
