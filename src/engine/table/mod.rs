//! Rows by id, each with one timer. Rows at work are kept as they are; finished ones are packed into the archive.
//!
//! Slot numbers order timers and index look-ups. They are part of a checkpoint, so that a restored shard acts in
//! the same order as one that never stopped.

mod archive;
mod index;
#[cfg(test)]
mod tests;
mod timers;

use std::sync::Arc;

use hashbrown::HashTable;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use self::archive::{Address, Archive};
pub use self::index::{Index, Key, Keys};
use self::timers::Timers;
use crate::model::{Span, Text, Time};

/// How many rows are worth preloading at once.
pub const LOOKAHEAD: usize = 64;
/// Most revocations are confirmed within moments, so their rows stay unpacked. In a provider's outage they pile up.
const UNPACKED_OWING: u32 = 16_384;
/// How long a bulky row stays unpacked for the late events that tend to follow one another.
const BULKY_LINGER: Span = Span::seconds(60);

/// The id must be the first field: the archive reads it without the rest.
pub trait Row: Clone + Serialize + DeserializeOwned {
    fn id(&self) -> &Text;
    /// The keys under which it is in the index while it is active.
    fn keys(&self) -> Keys;
    /// Whether packing and unpacking it for each event would cost far more than the event.
    fn is_bulky(&self) -> bool;
    /// Reads a little of each part that an event will need.
    fn touch(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rest {
    /// Changes and timers can still take something from it.
    Active,
    /// Finished, but for an open revocation or a last timer.
    Owing,
    /// Only remembered.
    Done,
}

#[derive(Clone, Serialize, Deserialize)]
enum Content<R> {
    Vacant,
    Unpacked(Arc<R>, Rest),
    Packed(Address, Rest),
}

#[derive(Clone, Serialize, Deserialize)]
struct Slot<R> {
    hash: [u8; 8],
    wake: Time,
    content: Content<R>,
}

/// The part of a table that a checkpoint holds. Cloning it copies no row: a row is copied when it next changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rows<R> {
    slots: Vec<Slot<R>>,
    vacant: Vec<u32>,
    archive: Archive,
}

impl<R> Default for Rows<R> {
    fn default() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), archive: Archive::default() }
    }
}

#[derive(Clone)]
pub struct Table<R> {
    rows: Rows<R>,
    by_id: HashTable<u32>,
    timers: Timers,
    index: Index,
    active: u32,
    unpacked_owing: u32,
    packed_owing: u32,
}

impl<R: Row> From<Rows<R>> for Table<R> {
    fn from(rows: Rows<R>) -> Self {
        let mut by_id = HashTable::with_capacity(rows.slots.len());
        let (mut timers, mut index, mut active, mut unpacked_owing) = (Vec::new(), Index::default(), 0, 0);
        let mut packed_owing = 0;
        for (number, slot) in (0..).zip(&rows.slots) {
            match &slot.content {
                Content::Vacant => continue,
                Content::Unpacked(row, Rest::Active) => {
                    active += 1;
                    row.keys().into_iter().for_each(|key| index.insert(key, number));
                }
                Content::Unpacked(..) => unpacked_owing += 1,
                Content::Packed(_, rest) => packed_owing += u32::from(*rest == Rest::Owing),
            }
            by_id.insert_unique(rows.hash(number), number, |other| rows.hash(*other));
            timers.extend((slot.wake != Time::NEVER).then_some((slot.wake, number)));
        }
        Self { rows, by_id, timers: timers.into_iter().collect(), index, active, unpacked_owing, packed_owing }
    }
}

impl<R> Rows<R> {
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    fn hash(&self, slot: u32) -> u64 {
        u64::from_le_bytes(self.slots[slot as usize].hash)
    }
}

impl<R: Row> Table<R> {
    pub fn snapshot(&self) -> Rows<R> {
        self.rows.clone()
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn active(&self) -> u32 {
        self.active
    }

    pub fn index(&mut self) -> &mut Index {
        &mut self.index
    }

    pub fn find(&self, id: &str) -> Option<u32> {
        let hash = xxh3_64(id.as_bytes());
        let holds_it = |slot: &u32| {
            self.rows.hash(*slot) == hash
                && match &self.rows.slots[*slot as usize].content {
                    Content::Unpacked(row, _) => row.id() == id,
                    Content::Packed(address, _) => self.rows.archive.read::<Text>(*address) == id,
                    Content::Vacant => false,
                }
        };
        self.by_id.find(hash, holds_it).copied()
    }

    /// Brings rows into the cache. One at a time each costs five misses in a row; here the misses of a step overlap.
    pub fn preload<'a>(&self, ids: impl Iterator<Item = &'a Text>) {
        let hashes: SmallVec<u64, LOOKAHEAD> = ids.map(|id| xxh3_64(id.as_bytes())).collect();
        let likely_slot = |hash: u64| self.by_id.find(hash, |_| true).copied();
        let slots: SmallVec<u32, LOOKAHEAD> = hashes.into_iter().filter_map(likely_slot).collect();
        let unpacked = |slot: u32| match &self.rows.slots[slot as usize].content {
            Content::Unpacked(row, _) => Some(&**row),
            _ => None,
        };
        let rows: SmallVec<&R, LOOKAHEAD> = slots.into_iter().filter_map(unpacked).collect();
        rows.into_iter().for_each(R::touch);
    }

    pub fn insert(&mut self, row: R) -> u32 {
        let hash = xxh3_64(row.id().as_bytes());
        let slot = Slot { hash: hash.to_le_bytes(), wake: Time::NEVER, content: Content::Vacant };
        let number = self.rows.vacant.pop().unwrap_or(self.rows.slots.len() as u32);
        match self.rows.slots.get_mut(number as usize) {
            Some(vacant) => *vacant = slot,
            None => self.rows.slots.push(slot),
        }
        self.replace(number, Content::Unpacked(Arc::new(row), Rest::Done));
        self.by_id.insert_unique(hash, number, |other| self.rows.hash(*other));
        number
    }

    /// The row, without moving it.
    pub fn read(&self, slot: u32) -> Option<Arc<R>> {
        match &self.rows.slots.get(slot as usize)?.content {
            Content::Unpacked(row, _) => Some(row.clone()),
            Content::Packed(address, _) => Some(Arc::new(self.rows.archive.read(*address))),
            Content::Vacant => None,
        }
    }

    /// The slots in use from `first` on.
    pub fn slots(&self, first: u32) -> impl Iterator<Item = (u32, Rest)> {
        (first..u32::MAX).zip(self.rows.slots.iter().skip(first as usize)).filter_map(|(number, slot)| {
            match slot.content {
                Content::Unpacked(_, rest) | Content::Packed(_, rest) => Some((number, rest)),
                Content::Vacant => None,
            }
        })
    }

    pub fn is_unfinished(&self, slot: u32) -> bool {
        let content = self.rows.slots.get(slot as usize).map(|slot| &slot.content);
        matches!(content, Some(Content::Unpacked(_, rest) | Content::Packed(_, rest)) if *rest != Rest::Done)
    }

    /// The row to change, and how it was filed. [`Self::file`] must follow.
    pub fn open(&mut self, slot: u32) -> (&mut R, Rest, &mut Index) {
        if let Content::Packed(address, rest) = self.rows.slots[slot as usize].content {
            let row = self.rows.archive.read(address);
            self.replace(slot, Content::Unpacked(Arc::new(row), rest));
        }
        match &mut self.rows.slots[slot as usize].content {
            Content::Unpacked(row, rest) => (Arc::make_mut(row), *rest, &mut self.index),
            _ => unreachable!("slots come from the table's own look-ups"),
        }
    }

    /// `woken` says that the row was opened for its timer.
    pub fn file(&mut self, slot: u32, rest: Rest, wake: Time, now: Time, woken: bool) {
        let Slot { wake: armed, content: Content::Unpacked(ref row, filed), .. } = self.rows.slots[slot as usize]
        else {
            unreachable!("it was opened")
        };
        let (packs, wake) = match rest {
            Rest::Active => (false, wake),
            Rest::Owing => {
                let others = self.unpacked_owing - u32::from(filed != Rest::Active);
                (others.max(self.packed_owing) >= self.room_for_owing() && !row.is_bulky(), wake)
            }
            Rest::Done if !woken && row.is_bulky() => (false, now + BULKY_LINGER),
            Rest::Done => (true, wake),
        };
        // A timer is never moved later. It fires for nothing once, which costs less than moving it at each heartbeat.
        if wake < armed || (wake == Time::NEVER && armed != Time::NEVER) {
            self.arm(slot, wake);
        }
        if rest == filed && !packs {
            return;
        }
        let Content::Unpacked(row, _) = self.replace(slot, Content::Vacant) else { unreachable!("it was opened") };
        let content = if packs {
            Content::Packed(self.rows.archive.write(slot, &*row, now), rest)
        } else {
            Content::Unpacked(row, rest)
        };
        self.replace(slot, content);
        let room = self.room_for_owing();
        let piled_up = self.packed_owing >= room && self.packed_owing.is_multiple_of(UNPACKED_OWING);
        if packs && rest == Rest::Owing && piled_up && self.unpacked_owing > room / 2 {
            self.pack_owing(now);
        }
    }

    /// A busier shard has more revocations on their way.
    fn room_for_owing(&self) -> u32 {
        UNPACKED_OWING.max(self.active.saturating_mul(2))
    }

    /// Once as many have been packed behind them, the first rows of an outage will not be confirmed soon either.
    fn pack_owing(&mut self, now: Time) {
        for slot in 0..self.rows.slots.len() as u32 {
            if let Content::Unpacked(row, Rest::Owing) = &self.rows.slots[slot as usize].content
                && !row.is_bulky()
            {
                let address = self.rows.archive.write(slot, &**row, now);
                self.replace(slot, Content::Packed(address, Rest::Owing));
            }
        }
    }

    /// Keeps the counts and the archive in step with a slot's content.
    fn replace(&mut self, slot: u32, content: Content<R>) -> Content<R> {
        match content {
            Content::Unpacked(_, Rest::Active) => self.active += 1,
            Content::Unpacked(..) => self.unpacked_owing += 1,
            Content::Packed(_, rest) => self.packed_owing += u32::from(rest == Rest::Owing),
            Content::Vacant => {}
        }
        let old = std::mem::replace(&mut self.rows.slots[slot as usize].content, content);
        match old {
            Content::Unpacked(_, Rest::Active) => self.active -= 1,
            Content::Unpacked(..) => self.unpacked_owing -= 1,
            Content::Packed(address, rest) => {
                self.packed_owing -= u32::from(rest == Rest::Owing);
                self.rows.archive.release(address);
            }
            Content::Vacant => {}
        }
        old
    }

    fn arm(&mut self, slot: u32, wake: Time) {
        let armed = std::mem::replace(&mut self.rows.slots[slot as usize].wake, wake);
        self.timers.reset(slot, armed, wake);
    }

    pub fn next_timer(&self) -> Time {
        self.timers.next()
    }

    pub fn pop_timer(&mut self) -> Option<u32> {
        let slot = self.timers.first_slot()?;
        self.arm(slot, Time::NEVER);
        Some(slot)
    }

    /// Frees the rows of pages whose last row was packed at an `expired` time. Rows that still owe something move on.
    pub fn forget(&mut self, now: Time, expired: impl Fn(Time) -> bool) {
        for (page, slots) in self.rows.archive.expired(expired) {
            for &slot in slots.iter() {
                match self.rows.slots[slot as usize].content {
                    Content::Packed(address, Rest::Done) if address.page == page => {
                        self.replace(slot, Content::Vacant);
                        if let Ok(entry) = self.by_id.find_entry(self.rows.hash(slot), |other| *other == slot) {
                            entry.remove();
                        }
                        self.rows.vacant.push(slot);
                    }
                    Content::Packed(address, rest) if address.page == page => {
                        let row: R = self.rows.archive.read(address);
                        let address = self.rows.archive.write(slot, &row, now);
                        self.replace(slot, Content::Packed(address, rest));
                    }
                    _ => {}
                }
            }
        }
    }
}
