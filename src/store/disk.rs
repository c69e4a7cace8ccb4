//! The state folder: this instance's id, and each shard's latest checkpoint. It only saves time; Kafka has it all.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;

use super::checkpoint::{Checkpoint, decode_versioned, encode_versioned};

/// sled is slow and greedy with rows, and with values much larger than this.
const PAGE_BYTES: usize = 16 * 1024;
const MANIFEST_KEY: &[u8] = b"manifest";
const ID_PREFIX: &str = "1-";

pub struct StateFolder {
    path: PathBuf,
    pub instance_id: String,
    /// Two live members under one id would fence each other.
    _lock: File,
    /// Restores and new checkpoints write from different threads, through one `incoming` folder.
    writing: Mutex<()>,
}

impl StateFolder {
    pub fn open(path: &Path) -> Result<Self> {
        let opening = || {
            create_private(path)?;
            let mut file = File::options().read(true).append(true).create(true).open(path.join("instance-id"))?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => bail!("another runbound is using it"),
                locked => locked?,
            }
            let is_id =
                |id: &String| id.strip_prefix(ID_PREFIX).is_some_and(|hex| hex.len() == 32 && hex::decode(hex).is_ok());
            let mut instance_id = io::read_to_string(&file).unwrap_or_default();
            if !is_id(&instance_id) {
                instance_id = format!("{ID_PREFIX}{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
                // On a full disk the id lasts only until the next start, which then waits for its shards.
                if let Err(error) = file.set_len(0).and_then(|()| file.write_all(instance_id.as_bytes())) {
                    tracing::warn!("cannot keep the instance id in {}: {error}", path.display());
                }
            }
            Ok(Self { path: path.to_owned(), instance_id, _lock: file, writing: Mutex::new(()) })
        };
        opening().with_context(|| format!("cannot use the state folder {}", path.display()))
    }

    fn database(&self, shard: u32) -> PathBuf {
        self.path.join(format!("shard-{shard}"))
    }

    /// Each checkpoint gets a database of its own, open only while in use, so that sled holds no memory and no dead pages.
    pub fn write(&self, checkpoint: &Checkpoint) -> Result<()> {
        let _alone = self.writing.lock();
        let (fresh, kept) = (self.path.join("incoming"), self.database(checkpoint.manifest.shard));
        remove(&fresh)?;
        let written = with_database(&fresh, |database| {
            for (number, page) in (0_u32..).zip(checkpoint.bytes.chunks(PAGE_BYTES)) {
                database.insert(number.to_be_bytes(), page)?;
            }
            database.insert(MANIFEST_KEY, encode_versioned(&checkpoint.manifest))?;
            database.flush()?;
            Ok(())
        });
        if written.is_ok() {
            remove(&kept)?;
            fs::rename(&fresh, &kept)?;
        }
        written.and(remove(&fresh))
    }

    pub fn read(&self, shard: u32) -> Result<Option<Checkpoint>> {
        let path = self.database(shard);
        if !path.exists() {
            return Ok(None);
        }
        with_database(&path, |database| {
            let manifest = decode_versioned(&database.get(MANIFEST_KEY)?.context("it has no manifest")?)?;
            let mut bytes = Vec::with_capacity(database.size_on_disk()? as usize);
            for page in database.range(..MANIFEST_KEY).values() {
                bytes.extend_from_slice(&page?);
            }
            Checkpoint::verified(manifest, bytes).map(Some)
        })
    }

    pub fn discard(&self, shard: u32) -> Result<()> {
        remove(&self.database(shard))
    }
}

/// It names people and their credentials' references.
fn create_private(path: &Path) -> io::Result<()> {
    let mut folder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder.recursive(true).create(path)
}

fn remove(path: &Path) -> Result<()> {
    if path.exists() {
        fs::remove_dir_all(path).with_context(|| format!("cannot remove {}", path.display()))
    } else {
        Ok(())
    }
}

/// sled panics on some damaged files.
fn with_database<T>(path: &Path, work: impl FnOnce(&sled::Db) -> Result<T>) -> Result<T> {
    let config = sled::Config::new().path(path).cache_capacity(1024 * 1024).flush_every_ms(None);
    catch_unwind(AssertUnwindSafe(|| work(&config.open()?))).unwrap_or_else(|_| Err(anyhow!("sled panicked")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Manifest;

    fn checkpoint(fill: u8) -> Checkpoint {
        let bytes: Vec<u8> = (0..100_000).map(|at| (at % 251) as u8 ^ fill).collect();
        let digest = blake3::hash(&bytes).into();
        Checkpoint {
            manifest: Manifest { journal: 7, shard: 3, next_offset: fill.into(), running_hash: [0; 32], digest },
            bytes,
        }
    }

    #[test]
    fn the_id_and_the_latest_checkpoint_outlast_a_restart() {
        let place = tempfile::tempdir().unwrap();
        let first = StateFolder::open(place.path()).unwrap();
        first.write(&checkpoint(1)).unwrap();
        first.write(&checkpoint(2)).unwrap();
        assert!(format!("{:#}", StateFolder::open(place.path()).err().unwrap()).contains("another runbound"));
        let id = first.instance_id.clone();
        drop(first);

        let second = StateFolder::open(place.path()).unwrap();
        assert_eq!(second.instance_id, id);
        assert_eq!(second.read(3).unwrap().unwrap().bytes, checkpoint(2).bytes);
        assert!(second.read(4).unwrap().is_none());
    }

    #[test]
    fn several_threads_can_write_at_once() {
        let place = tempfile::tempdir().unwrap();
        let folder = &StateFolder::open(place.path()).unwrap();
        std::thread::scope(|scope| {
            for fill in 0..8 {
                scope.spawn(move || folder.write(&checkpoint(fill)).unwrap());
            }
        });
        assert!(folder.read(3).unwrap().is_some());
    }

    #[test]
    fn a_damaged_copy_is_an_error_and_never_wrong_bytes() {
        let place = tempfile::tempdir().unwrap();
        let folder = StateFolder::open(place.path()).unwrap();
        folder.write(&checkpoint(1)).unwrap();
        let log = folder.database(3).join("db");
        let mut bytes = fs::read(&log).unwrap();
        bytes.iter_mut().skip(1000).step_by(997).for_each(|byte| *byte ^= 0xff);
        fs::write(log, bytes).unwrap();
        assert!(folder.read(3).is_err());
    }
}
