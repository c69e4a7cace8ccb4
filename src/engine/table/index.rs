//! Finds the rows that an identity change may touch, without a scan.

use std::hint::black_box;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Up to this many slots, a sorted list is smaller than a bitmap and costs fewer cache misses.
const FEW: usize = 256;
/// Changes are made this many at a time, so that their cache misses overlap.
const BATCH: usize = 64;

/// The hash of a name. A collision only costs a look: rules compare the names themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(u64);

pub type Keys = SmallVec<Key, 8>;

macro_rules! kinds {
    ($($kind:ident = $seed:literal),*) => {
        impl Key {
            $(pub fn $kind(name: &str) -> Self { Self(xxh3_64_with_seed(name.as_bytes(), $seed)) })*
        }
    };
}

kinds!(actor = 1, role = 2, policy = 3, authorization = 4, provider = 5, incident = 6);

/// A key is in one of the two maps at most.
#[derive(Clone, Default)]
pub struct Index {
    /// Most keys, such as an actor's, have a few slots, which then need no allocation.
    few: HashMap<Key, SmallVec<u32, 4>>,
    many: HashMap<Key, RoaringBitmap>,
    /// Changes to `few`, in order, each with whether it adds the slot.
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
        if !self.change_many(key, slot, adds) {
            self.waiting.push((key, slot, adds));
            if self.waiting.len() == BATCH {
                self.settle();
            }
        }
    }

    fn settle(&mut self) {
        let mut waiting = std::mem::take(&mut self.waiting);
        let lists: SmallVec<&[u32], BATCH> =
            waiting.iter().filter_map(|(key, ..)| Some(&**self.few.get(key)?)).collect();
        lists.into_iter().for_each(|list| _ = black_box(list.last().copied()));
        for (key, slot, adds) in waiting.drain(..) {
            if !self.change_many(key, slot, adds) {
                self.change_few(key, slot, adds);
            }
        }
        self.waiting = waiting;
    }

    /// Returns whether the key was there.
    fn change_many(&mut self, key: Key, slot: u32, adds: bool) -> bool {
        let Some(many) = self.many.get_mut(&key) else { return false };
        if adds {
            many.insert(slot);
        } else if many.remove(slot) && many.is_empty() {
            self.many.remove(&key);
        }
        true
    }

    fn change_few(&mut self, key: Key, slot: u32, adds: bool) {
        let few = self.few.entry(key).or_default();
        match few.binary_search(&slot) {
            Err(place) if adds => few.insert(place, slot),
            Ok(place) if !adds => _ = few.remove(place),
            _ => {}
        }
        if few.len() > FEW {
            self.many.insert(key, few.drain(..).collect());
        }
        if few.is_empty() {
            self.few.remove(&key);
        }
    }

    pub fn contains(&mut self, key: Key, slot: u32) -> bool {
        self.settle();
        self.many.get(&key).is_some_and(|many| many.contains(slot))
            || self.few.get(&key).is_some_and(|few| few.binary_search(&slot).is_ok())
    }

    /// In ascending order, the same on every instance.
    pub fn slots(&mut self, key: Key) -> Vec<u32> {
        self.settle();
        let many = self.many.get(&key).into_iter().flatten();
        many.chain(self.few.get(&key).into_iter().flatten().copied()).collect()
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
            assert!(index.slots(key).is_empty() && index.few.is_empty() && index.many.is_empty());
        }
    }
}
