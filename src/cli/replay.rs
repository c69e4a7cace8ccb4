//! `runbound replay`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use indicatif::ProgressBar;
use parking_lot::Mutex;

use super::history::HistoryArgs;
use super::input::{self, Replayable};
use super::output::{Output, WhenClosed, progress_bar};
use crate::audit::{self, Excerpt, Report, RunningHash, replay_files, replay_sources};
use crate::config::{Settings, read_text};
use crate::engine::Effects;
use crate::kafka::Connection;
use crate::model::{Command, Finding, Rejection, Time};

/// Run events from files, or the journal, through the engine, and print the commands that they cause
///
/// Commands go to stdout as JSON Lines, findings and rejections to stderr. Nothing is sent or stored.
/// If the settings have [rules], a replay of the journal or of an export shows what those would have done differently.
/// Exits 1 if a record was rejected, or --verify finds a difference.
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("input").required(true).multiple(true).args(["files", "brokers", "verify", "sources"]),
    after_help = "Examples:\n  runbound replay openlineage=airflow.jsonl grants.jsonl --until 2026-03-03T00:00:00Z\n  \
                  runbound replay --brokers localhost:9092 --verify\n  \
                  runbound replay --brokers localhost:9092 --from 7d --set rules.orphan_grace=1m"
)]
pub struct Args {
    /// A file of events, `-` for stdin, FORMAT=FILE, or TOPIC=FILE for that source's settings. Several are merged by arrival
    #[arg(value_name = "FILE", conflicts_with_all = ["brokers", "verify", "sources", "from"])]
    files: Vec<String>,
    /// Recompute every command, and name any that the command topic lacks, has altered or should not have
    #[arg(long)]
    verify: bool,
    /// Also check the running hashes in this output of an earlier --verify
    #[arg(long, value_name = "FILE", requires = "verify")]
    hashes: Option<PathBuf>,
    /// Replay the source topics and not the journal, for history from before runbound was installed
    #[arg(long, conflicts_with = "verify")]
    sources: bool,
    /// Print the commands as they were decided, even if the settings have [rules]
    #[arg(long, conflicts_with = "sources")]
    recorded_rules: bool,
    /// Write differences as JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    history: HistoryArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (settings, period) = (args.history.settings()?, args.history.period()?);
    let progress = if args.files.is_empty() { progress_bar() } else { ProgressBar::hidden() };
    let is_what_if = settings.has_rules && !args.recorded_rules;
    let mut printer = Printer::new(&progress);
    if args.verify {
        return verify(&args, &settings, &progress);
    } else if args.sources {
        printer.from = period.from.unwrap_or(Time::MIN);
        replay_sources(&Connection::new(&settings.kafka)?, &settings, period, progress, &mut printer)?;
    } else if args.files.is_empty() {
        let journal = args.history.journal_of(&settings, &progress)?;
        if is_what_if {
            return compare(journal.excerpt()?, &args, &settings, &progress);
        }
        journal.replay(|| Printer::new(&progress), |printer| printer.finish().map(drop))?;
    } else {
        match input::open_all(&args.files, &settings)? {
            Replayable::Events(files) => replay_files(files, &settings.rules, period.to, &mut printer)?,
            Replayable::Export(excerpt) => {
                ensure!(period.to.is_none(), "an export is replayed whole; choose its period when exporting");
                if is_what_if {
                    return compare(excerpt, &args, &settings, &progress);
                }
                // What came before a fault in the file is still worth having.
                excerpt.replay(&mut printer).inspect_err(|_| drop(printer.out.flush()))?;
            }
        }
    }
    printer.finish()
}

fn verify(args: &Args, settings: &Settings, progress: &ProgressBar) -> Result<ExitCode> {
    let read = |file: &PathBuf| RunningHash::find_all(&read_text(file)?).with_context(|| file.display().to_string());
    let kept = args.hashes.as_ref().map(read).transpose()?.unwrap_or_default();
    let out = Mutex::new(Output::new(progress, WhenClosed::CarryOn));
    let show = |difference: &audit::Difference| Ok(out.lock().show(difference, args.json)?);
    let verification =
        audit::verify(Connection::new(&settings.kafka)?, args.history.period()?, progress.clone(), &kept, &show)?;
    progress.finish_and_clear();
    let mut out = out.into_inner();
    out.show(&verification, args.json)?;
    out.flush()?;
    Ok(ExitCode::from(u8::from(verification.differences > 0)))
}

fn compare(excerpt: Excerpt, args: &Args, settings: &Settings, progress: &ProgressBar) -> Result<ExitCode> {
    let mut out = Output::new(progress, WhenClosed::Exit);
    let comparison = excerpt.compare(&settings.rules, &mut |divergence| Ok(out.show(divergence, args.json)?))?;
    progress.finish_and_clear();
    out.flush()?;
    out.remark(format!("{comparison}. For the commands themselves, add --recorded-rules.\n").as_bytes());
    Ok(ExitCode::SUCCESS)
}

struct Printer {
    out: Output,
    /// Nothing earlier is printed.
    from: Time,
    line: Vec<u8>,
    rejected: bool,
    failure: Option<io::Error>,
}

impl Printer {
    fn new(progress: &ProgressBar) -> Self {
        let out = Output::new(progress, WhenClosed::CarryOn);
        Self { out, from: Time::MIN, line: Vec::new(), rejected: false, failure: None }
    }

    /// Returns whether the line is to be printed.
    fn render(&mut self, time: Time, write: impl FnOnce(&mut Vec<u8>)) -> bool {
        self.line.clear();
        write(&mut self.line);
        self.line.push(b'\n');
        time >= self.from
    }

    fn finish(mut self) -> Result<ExitCode> {
        self.failure.map_or_else(|| self.out.flush(), Err)?;
        Ok(ExitCode::from(u8::from(self.rejected)))
    }
}

impl Effects for Printer {
    fn command(&mut self, command: &Command<'_>) {
        if self.render(command.time, |line| command.write_json(line)) {
            self.failure = self.failure.take().or_else(|| self.out.write_all(&self.line).err());
        }
    }

    fn finding(&mut self, time: Time, finding: &Finding) {
        if self.render(time, |line| finding.write_json(time, line)) {
            self.out.remark(&self.line);
        }
    }
}

impl Report for Printer {
    fn rejection(&mut self, time: Time, rejection: &Rejection) {
        if self.render(time, |line| rejection.write_json(time, line)) {
            self.rejected = true;
            self.out.remark(&self.line);
        }
    }

    fn is_closed(&self) -> bool {
        self.failure.is_some() || self.out.is_closed
    }
}
