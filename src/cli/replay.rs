//! `runbound replay`

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::{SettingsArgs, input};
use crate::audit::{Report, replay_files};
use crate::engine::Effects;
use crate::model::{Command, Finding, Rejection, Time};

/// Run events from files through the engine, and print the commands that they cause
///
/// Commands go to stdout as JSON Lines, findings and rejections to stderr. Nothing is sent or stored.
/// Exits 1 if a record was rejected.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  runbound replay openlineage=airflow.jsonl grants.jsonl --until 2026-03-03T00:00:00Z"
)]
pub struct Args {
    /// A file of events, `-` for stdin, FORMAT=FILE, or TOPIC=FILE for that source's settings. Several are merged by arrival
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
    /// Stop the clock at this time, and not at the last event
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = args.settings.load()?;
    let files = args.files.iter().map(|argument| input::open(argument, None, &settings)).collect::<Result<_>>()?;
    let mut printer =
        Printer { out: BufWriter::new(io::stdout().lock()), line: Vec::new(), rejected: false, failure: None };
    replay_files(files, &settings.rules, args.until, &mut printer)?;
    match printer.failure.map_or_else(|| printer.out.flush(), Err) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot write the commands"),
        _ => Ok(ExitCode::from(u8::from(printer.rejected))),
    }
}

struct Printer {
    out: BufWriter<StdoutLock<'static>>,
    line: Vec<u8>,
    rejected: bool,
    failure: Option<io::Error>,
}

impl Printer {
    fn render(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.line.clear();
        write(&mut self.line);
        self.line.push(b'\n');
    }

    fn remark(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.render(write);
        // With stderr closed there is nowhere to say so.
        let _ = io::stderr().write_all(&self.line);
    }
}

impl Effects for Printer {
    fn command(&mut self, command: &Command<'_>) {
        self.render(|line| command.write_json(line));
        self.failure = self.failure.take().or_else(|| self.out.write_all(&self.line).err());
    }

    fn finding(&mut self, time: Time, finding: &Finding) {
        self.remark(|line| finding.write_json(time, line));
    }
}

impl Report for Printer {
    fn rejection(&mut self, time: Time, rejection: &Rejection) {
        self.rejected = true;
        self.remark(|line| rejection.write_json(time, line));
    }

    fn is_closed(&self) -> bool {
        self.failure.is_some()
    }
}
