//! Several partitions as one sequence, in the order of Kafka's timestamps. Each keeps its own order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::{ControlFlow, Range};

use anyhow::Result;
use indicatif::ProgressBar;

use crate::kafka::Reader;
use crate::model::Time;

/// Shared by all the partitions.
const BUFFER_BYTES: usize = 64 * 1024 * 1024;

pub(super) struct Fetched {
    /// Which of the merged partitions it is from.
    pub strand: usize,
    pub offset: u64,
    pub timestamp: Option<Time>,
    pub headers: Vec<(String, Vec<u8>)>,
    pub value: Vec<u8>,
}

pub(super) struct Strand {
    pub topic: String,
    pub partition: u32,
    /// What is still to be fetched.
    pub offsets: Range<u64>,
}

pub(super) struct Merge {
    reader: Reader,
    strands: Vec<(Strand, VecDeque<Fetched>)>,
    heads: BinaryHeap<Reverse<(Option<Time>, usize)>>,
    progress: ProgressBar,
}

impl Merge {
    pub fn new(reader: Reader, strands: Vec<Strand>, progress: ProgressBar) -> Result<Self> {
        let strands = strands.into_iter().map(|strand| (strand, VecDeque::new())).collect();
        let mut merge = Self { reader, strands, heads: BinaryHeap::new(), progress };
        (0..merge.strands.len()).try_for_each(|number| merge.queue(number))?;
        Ok(merge)
    }

    /// Enters the strand's next record among the heads, after fetching more if none is at hand.
    fn queue(&mut self, number: usize) -> Result<()> {
        let mut room = BUFFER_BYTES / self.strands.len();
        let (Strand { topic, partition, offsets }, fetched) = &mut self.strands[number];
        if fetched.is_empty() {
            let mut next = offsets.end;
            self.reader.visit(topic, *partition, offsets.clone(), |record| {
                let headers =
                    record.headers().iter().map(|(name, value)| ((*name).to_owned(), value.to_vec())).collect();
                let (offset, timestamp, value) = (record.offset(), record.timestamp(), record.value().to_vec());
                room = room.saturating_sub(value.len() + size_of::<Fetched>());
                fetched.push_back(Fetched { strand: number, offset, timestamp, headers, value });
                if room > 0 {
                    return Ok(ControlFlow::Continue(()));
                }
                next = offset + 1;
                Ok(ControlFlow::Break(()))
            })?;
            self.progress.inc(next - offsets.start);
            offsets.start = next;
        }
        self.heads.extend(fetched.front().map(|record| Reverse((record.timestamp, number))));
        Ok(())
    }
}

impl Iterator for Merge {
    type Item = Result<Fetched>;

    fn next(&mut self) -> Option<Self::Item> {
        let Reverse((_, number)) = self.heads.pop()?;
        let record = self.strands[number].1.pop_front()?;
        Some(self.queue(number).map(|()| record))
    }
}
