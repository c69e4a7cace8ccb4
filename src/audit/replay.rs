//! Replays the journal exactly as it was applied, from Kafka or from an export.

use anyhow::{Context, Result};

use super::Report;
use super::journal::Journal;
use super::merge::{Merge, Strand};
use crate::engine::Driver;
use crate::model::Position;

/// A period of the journal that stands alone: every shard as it was at the start, and the records in order of time.
pub struct Excerpt {
    pub(super) drivers: Vec<Driver>,
    pub(super) records: Box<dyn Iterator<Item = Result<(Position, Vec<u8>)>>>,
}

pub(super) fn name_record(Position { partition, offset }: Position) -> String {
    format!("the journal record at offset {offset} of shard {partition}")
}

impl Excerpt {
    pub fn replay(mut self, report: &mut impl Report) -> Result<()> {
        while let Some((position, bytes)) = self.records.next().filter(|_| !report.is_closed()).transpose()? {
            let driver = &mut self.drivers[position.partition as usize];
            driver.apply_record(position.offset, &bytes, report).with_context(|| name_record(position))?;
        }
        Ok(())
    }
}

impl Journal {
    /// Shards are replayed side by side, each into a report of its own.
    pub fn replay<R: Report + Send>(
        &self,
        new_report: impl Fn() -> R + Sync,
        finish: impl Fn(R) -> Result<()> + Sync,
    ) -> Result<()> {
        let replay_shard = |reader: &_, shard| {
            let (period, mut report) = (&self.extent(shard).period, new_report());
            if !period.is_empty() {
                let mut driver = self.driver_at(reader, shard, period.start)?;
                self.fold(reader, &mut driver, period.end, &mut report, |_, report| !report.is_closed())?;
            }
            finish(report)
        };
        self.each_shard(replay_shard).map(drop)
    }

    pub fn excerpt(&self) -> Result<Excerpt> {
        let drivers =
            self.each_shard(|reader, shard| self.driver_at(reader, shard, self.extent(shard).period.start))?;
        let strand = |partition| Strand {
            topic: self.connection.names.journal.clone(),
            partition,
            offsets: self.extent(partition).period.clone(),
        };
        let merged = Merge::new(self.reader()?, (0..self.shards()).map(strand).collect(), self.progress.clone())?;
        let records = merged.map(|record| {
            record.map(|record| (Position { partition: record.strand as u32, offset: record.offset }, record.value))
        });
        Ok(Excerpt { drivers, records: Box::new(records) })
    }
}
