//! The access review: a row for each credential that was live, or not yet known to be dead, within a period.
//!
//! One shard is in memory at a time, and rows are handed on as their credentials close.

mod collector;
mod csv;
mod html;
mod plots;
mod row;
mod summary;
mod table;

use std::io::Write;

use anyhow::Result;

use self::collector::Collector;
pub use self::row::Concern;
use self::row::Row;
pub use self::summary::Summary;
use super::journal::Journal;
use crate::model::Span;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Layout {
    Table,
    Csv,
    Json,
    Html,
}

#[derive(Clone, Copy)]
pub struct ReviewOptions {
    pub layout: Layout,
    /// A credential that outlives its access by more is overexposed.
    pub max_exposure: Span,
    /// How many rows the table and the page show. CSV and JSON have all.
    pub rows: usize,
    pub findings_only: bool,
}

impl Journal {
    pub fn review(&self, options: ReviewOptions, out: &mut impl Write) -> Result<Summary> {
        let mut summary = Summary::new(self.period.from.max(self.trimmed_until), self.as_of, options);
        match options.layout {
            Layout::Table => {
                self.each_row(&mut summary, |_| Ok(()))?;
                self.progress.finish_and_clear();
                table::write(&summary, out)?;
            }
            Layout::Html => {
                self.each_row(&mut summary, |_| Ok(()))?;
                out.write_all(html::page(&summary).into_string().as_bytes())?;
            }
            Layout::Csv => {
                let mut sheet = csv::Sheet::new(out)?;
                self.each_row(&mut summary, |row| sheet.add(row))?;
                sheet.finish()?;
            }
            Layout::Json => {
                let mut separator = "\n";
                out.write_all(br#"{"grants":["#)?;
                self.each_row(&mut summary, |row| {
                    out.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
                    Ok(serde_json::to_writer(&mut *out, row)?)
                })?;
                writeln!(out, "\n],\"summary\":{}}}", serde_json::to_string(&summary)?)?;
            }
        }
        Ok(summary)
    }

    fn each_row(&self, summary: &mut Summary, mut write: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let (reader, options) = (self.reader()?, summary.options);
        let mut take = |row: Row| {
            if !options.findings_only || !row.findings.is_empty() {
                write(&row)?;
            }
            summary.add(row);
            Ok(())
        };
        for shard in 0..self.shards() {
            let period = &self.extent(shard).period;
            let mut driver = self.driver_at(&reader, shard, period.start)?;
            let mut collector = Collector::new(options.max_exposure, &mut take);
            self.fold(&reader, &mut driver, period.end, &mut collector, |_, collector| collector.is_well())?;
            collector.finish(driver.engine(), self.as_of)?;
        }
        Ok(())
    }
}
