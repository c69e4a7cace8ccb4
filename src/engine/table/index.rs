//! Finds the rows that an identity change may touch, without a scan.

use std::collections::hash_map::Entry;
use std::hint::black_box;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Up to this many slots, a sorted list is smaller than a bitmap and costs fewer cache misses.
const FEW: usize = 256;
/// Changes are made this many at a time, so that their cache misses overlap.
const BATCH: usize = 128;

/// The hash of a name. A collision only costs a look: rules compare the names themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(u64);

macro_rules! kinds {
    ($($kind:ident = $seed:literal),*) => {
        impl Key {
            $(pub fn $kind(name: &str) -> Self { Self(xxh3_64_with_seed(name.as_bytes(), $seed)) })*
        }
    };
}

kinds!(actor = 1, role = 2, policy = 3, authorization = 4, provider = 5, incident = 6);

/// Most keys, such as an actor's, have a few slots, which then need no allocation.
#[derive(Clone)]
enum Slots {
    Few(SmallVec<u32, 4>),
    Many(RoaringBitmap),
}

#[derive(Clone, Default)]
pub struct Index {
    by_key: HashMap<Key, Slots>,
    /// In order, each with whether it adds the slot.
    waiting: Vec<(Key, u32, bool)>,
}

impl Index {
    pub fn insert(&mut self, key: Key, slot: u32) {
        self.change(key, slot, true);
    }

    pub fn remove(&mut self, key: Key, slot: u32) {
        self.change(key, slot, false);
    }

    fn change(&mut self, key: Key, slot: u32, adds: bool) {
        self.waiting.push((key, slot, adds));
        if self.waiting.len() == BATCH {
            self.settle();
        }
    }

    fn settle(&mut self) {
        let mut waiting = std::mem::take(&mut self.waiting);
        for (key, ..) in &waiting {
            if let Some(Slots::Few(few)) = self.by_key.get(key) {
                black_box(few.last().copied());
            }
        }
        for (key, slot, adds) in waiting.drain(..) {
            if adds { self.add_now(key, slot) } else { self.remove_now(key, slot) }
        }
        self.waiting = waiting;
    }

    fn add_now(&mut self, key: Key, slot: u32) {
        let slots = self.by_key.entry(key).or_insert(Slots::Few(SmallVec::new()));
        match slots {
            Slots::Few(few) => match few.binary_search(&slot) {
                Ok(_) => {}
                Err(place) if few.len() < FEW => few.insert(place, slot),
                Err(_) => *slots = Slots::Many(few.iter().copied().chain([slot]).collect()),
            },
            Slots::Many(many) => drop(many.insert(slot)),
        }
    }

    fn remove_now(&mut self, key: Key, slot: u32) {
        let Entry::Occupied(mut entry) = self.by_key.entry(key) else { return };
        let is_empty = match entry.get_mut() {
            Slots::Few(few) => {
                if let Ok(place) = few.binary_search(&slot) {
                    few.remove(place);
                }
                few.is_empty()
            }
            Slots::Many(many) => many.remove(slot) && many.is_empty(),
        };
        if is_empty {
            entry.remove();
        }
    }

    pub fn contains(&mut self, key: Key, slot: u32) -> bool {
        self.settle();
        self.by_key.get(&key).is_some_and(|slots| match slots {
            Slots::Few(few) => few.binary_search(&slot).is_ok(),
            Slots::Many(many) => many.contains(slot),
        })
    }

    /// In ascending order, the same on every instance.
    pub fn slots(&mut self, key: Key) -> Vec<u32> {
        self.settle();
        match self.by_key.get(&key) {
            Some(Slots::Few(few)) => few.to_vec(),
            Some(Slots::Many(many)) => many.iter().collect(),
            None => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_at_any_size() {
        let (mut random, key) = (fastrand::Rng::with_seed(1), Key::actor("a"));
        for most in [3, 20, 4 * FEW as u32] {
            let (mut index, mut set) = (Index::default(), BTreeSet::new());
            for _ in 0..20_000 {
                let slot = random.u32(..most) * 1000;
                let looks = random.usize(..BATCH) == 0;
                assert!(!looks || index.contains(key, slot) == set.contains(&slot));
                if set.insert(slot) || random.bool() {
                    index.insert(key, slot);
                } else {
                    set.remove(&slot);
                    index.remove(key, slot);
                }
                assert!(!looks || index.slots(key).iter().eq(&set));
            }
            set.into_iter().for_each(|slot| index.remove(key, slot));
            assert!(index.slots(key).is_empty() && index.by_key.is_empty());
        }
    }
}
