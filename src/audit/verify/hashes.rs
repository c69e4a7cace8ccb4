//! The journal's running hash, as `--verify` prints it and reads it back.

use std::fmt;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex::Regex;
use serde::Serialize;

use super::{Difference, Fault};

/// It covers every record of the shard below `offset`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RunningHash {
    pub shard: u32,
    pub offset: u64,
    pub hash: String,
}

impl RunningHash {
    /// Finds them in the output of an earlier verification, text or JSON.
    pub fn find_all(output: &str) -> Result<Vec<Self>> {
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"shard[":\s]+(\d+)[",\s]+offset[":\s]+(\d+)[",\s]+hash[":\s]+([0-9a-f]{64})"#)
                .expect("it is valid")
        });
        let found = PATTERN.captures_iter(output).map(|found| found.extract().1).map(|[shard, offset, hash]| {
            Ok(Self { shard: shard.parse()?, offset: offset.parse()?, hash: hash.to_owned() })
        });
        let found: Vec<_> = found.collect::<Result<_>>()?;
        ensure!(!found.is_empty(), "it holds no running hash; keep the output of `replay --verify` as it is");
        Ok(found)
    }

    pub(super) fn mismatch(&self, why: &str) -> Difference {
        let detail = format!("shard {} had {} at offset {}, and {why}", self.shard, self.hash, self.offset);
        Difference { difference: Fault::HashMismatch, id: None, detail }
    }
}

impl fmt::Display for RunningHash {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "shard {} offset {} hash {}", self.shard, self.offset, self.hash)
    }
}
