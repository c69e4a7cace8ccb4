//! `runbound export`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use super::history::HistoryArgs;
use super::output::{Output, WhenClosed, progress_bar};

/// Write a period of the journal as JSON Lines, which `runbound replay FILE` turns into the same commands
#[derive(clap::Args)]
#[command(after_help = "Example:\n  runbound export --from 2026-03-02 --to 2026-03-03 > monday.jsonl")]
pub struct Args {
    #[command(flatten)]
    history: HistoryArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let progress = progress_bar();
    let mut out = Output::new(&progress, WhenClosed::Exit);
    args.history.journal(&progress)?.export(&mut out)?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
