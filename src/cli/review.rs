//! `runbound review`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use super::history::HistoryArgs;
use super::output::{Output, WhenClosed, progress_bar};
use crate::audit::{Concern, Layout, ReviewOptions};
use crate::model::Span;

/// List every grant of a period, with how long it outlived its access
///
/// Exits 1 if there is a finding of a kind that --fail-on names.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  runbound review --from 2026-01-01 --to 2026-04-01 --format html > q1.html\n  \
                        runbound review --from 24h --findings-only --fail-on overexposed,orphan")]
pub struct Args {
    /// How to lay it out
    #[arg(long, value_enum, default_value_t = Layout::Table)]
    format: Layout,
    /// A credential that outlives its access by more than this is overexposed
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    max_exposure: Span,
    /// The findings that make it exit 1, separated by commas. Given with none, nothing does
    #[arg(long, value_enum, value_name = "FINDINGS", value_delimiter = ',', num_args = 0..=1, default_value = "overexposed")]
    fail_on: Vec<Concern>,
    /// Leave out the rows that have no finding
    #[arg(long)]
    findings_only: bool,
    /// How many rows the table or page shows, the gravest first [default: 50 or 1000]
    #[arg(long)]
    rows: Option<usize>,
    #[command(flatten)]
    history: HistoryArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { format: layout, max_exposure, findings_only, .. } = args;
    let (rows, progress) = (args.rows.unwrap_or(if layout == Layout::Html { 1000 } else { 50 }), progress_bar());
    let mut out = Output::new(&progress, WhenClosed::CarryOn);
    let summary = args
        .history
        .journal(&progress)?
        .review(ReviewOptions { layout, max_exposure, rows, findings_only }, &mut out)?;
    progress.finish_and_clear();
    out.flush()?;
    if layout != Layout::Table {
        out.remark(summary.to_string().as_bytes());
    }
    Ok(ExitCode::from(u8::from(args.fail_on.into_iter().any(|concern| summary.has(concern)))))
}
