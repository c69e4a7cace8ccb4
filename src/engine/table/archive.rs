//! Finished rows, encoded and compressed a page at a time. They outnumber live ones by far and are seldom read.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};

use crate::model::{Time, encode};

/// Part of the engine's version: it decides when slots are freed, and so the order of timers that fall due together.
const PAGE_BYTES: usize = 32 * 1024;
/// Pages share blocks of this size, since the allocator would round each one up by as much as a quarter.
const BLOCK_BYTES: usize = 1024 * 1024;
const CACHED_PAGES: usize = 8;

thread_local! {
    // Level 1 is quicker, but each ended run then costs several bytes more.
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(3).expect("level 3 exists"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Address {
    pub page: u32,
    offset: u32,
}

#[derive(Clone, Serialize, Deserialize)]
struct Page {
    compressed: Bytes,
    length: u32,
    slots: Arc<[u32]>,
    rows_in_use: u32,
    last_written: Time,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Archive {
    sealed: BTreeMap<u32, Page>,
    filling: Filling,
    #[serde(skip)]
    recent: Cache,
    /// What is left of the latest block.
    #[serde(skip)]
    room: BytesMut,
}

/// The pages last read, decompressed.
#[derive(Default)]
struct Cache(Mutex<VecDeque<(u32, Vec<u8>)>>);

impl Clone for Cache {
    /// A copy of an archive goes on to fill its own pages under the same numbers, so it shares nothing.
    fn clone(&self) -> Self {
        Self::default()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Filling {
    number: u32,
    bytes: Vec<u8>,
    slots: Vec<u32>,
    rows_in_use: u32,
}

impl Archive {
    pub fn write(&mut self, slot: u32, row: &impl Serialize, now: Time) -> Address {
        let filling = &mut self.filling;
        let address = Address { page: filling.number, offset: filling.bytes.len() as u32 };
        encode(row, &mut filling.bytes);
        filling.slots.push(slot);
        filling.rows_in_use += 1;
        if filling.bytes.len() >= PAGE_BYTES {
            let compressed = COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(&filling.bytes));
            let compressed = compressed.expect("the buffer has the worst-case size");
            if self.room.capacity() < compressed.len() {
                self.room = BytesMut::with_capacity(BLOCK_BYTES.max(compressed.len()));
            }
            self.room.extend_from_slice(&compressed);
            let page = Page {
                compressed: self.room.split().freeze(),
                length: filling.bytes.len() as u32,
                slots: filling.slots.drain(..).collect(),
                rows_in_use: std::mem::take(&mut filling.rows_in_use),
                last_written: now,
            };
            self.sealed.insert(filling.number, page);
            filling.number = filling.number.wrapping_add(1);
            filling.bytes.clear();
        }
        address
    }

    /// Decodes a row, or any type that its encoding starts with.
    pub fn read<T: DeserializeOwned>(&self, address: Address) -> T {
        let decode = |page: &[u8]| postcard::from_bytes(&page[address.offset as usize..]).expect("we encoded it");
        if address.page == self.filling.number {
            return decode(&self.filling.bytes);
        }
        let mut recent = self.recent.0.lock();
        if let Some((_, bytes)) = recent.iter().find(|(number, _)| *number == address.page) {
            return decode(bytes);
        }
        let page = &self.sealed[&address.page];
        let bytes = DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&page.compressed, page.length as usize));
        recent.truncate(CACHED_PAGES - 1);
        recent.push_front((address.page, bytes.expect("we compressed it")));
        decode(&recent[0].1)
    }

    pub fn release(&mut self, address: Address) {
        if address.page == self.filling.number {
            self.filling.rows_in_use -= 1;
        } else if let Some(page) = self.sealed.get_mut(&address.page) {
            page.rows_in_use -= 1;
            if page.rows_in_use == 0 {
                self.sealed.remove(&address.page);
            }
        }
    }

    /// The oldest pages, with the slots that were written to each.
    pub fn expired(&self, expired: impl Fn(Time) -> bool) -> Vec<(u32, Arc<[u32]>)> {
        let oldest = self.sealed.iter().take_while(|(_, page)| expired(page.last_written));
        oldest.map(|(number, page)| (*number, page.slots.clone())).collect()
    }
}
