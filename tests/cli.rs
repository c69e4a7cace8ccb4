//! The manners of the command line.

#[path = "support/markdown.rs"]
mod markdown;
#[path = "support/pages.rs"]
mod pages;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;

fn runbound(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_runbound"));
    command.args(arguments).stdin(Stdio::null());
    command
}

fn printed(arguments: &[&str]) -> String {
    let Output { status, stdout, .. } = runbound(arguments).output().unwrap();
    assert!(status.success(), "{arguments:?}");
    String::from_utf8(stdout).unwrap()
}

/// An unknown option is an error if it comes before the call for help, which keeps the command from being carried out.
fn assert_accepted(line: &str) {
    let own = [" >", " #", " -- "].into_iter().fold(line, |line, end| line.split(end).next().unwrap());
    let parts = own.split('"').enumerate();
    let words =
        parts.flat_map(|(place, part)| if place % 2 == 0 { part.split_whitespace().collect() } else { vec![part] });
    assert!(printed(&words.chain(["--help"]).collect::<Vec<_>>()).contains("Usage:"), "{line}");
}

fn subcommands() -> Vec<String> {
    let help = printed(&["--help"]);
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    listed.map(|line| line.split_whitespace().next().unwrap().to_owned()).filter(|name| name != "help").collect()
}

#[test]
fn the_version_is_the_crates() {
    assert_eq!(printed(&["--version"]), format!("runbound {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn every_command_has_examples_that_it_accepts_and_no_colour_in_a_pipe() {
    let names = subcommands();
    assert!(names.len() >= 10, "{names:?}");
    for name in names {
        let help = printed(&[&name, "--help"]);
        let examples: Vec<_> = help.lines().filter_map(|line| line.strip_prefix("  runbound ")).collect();
        assert!(!examples.is_empty() && !help.contains('\x1b'), "{help}");
        examples.into_iter().for_each(assert_accepted);
    }
}

#[test]
fn the_manuals_commands_are_accepted() {
    let mut checked = 0;
    for (_, page) in pages::all() {
        let lines =
            ["sh", "console"].into_iter().flat_map(|language| markdown::blocks(&page, language).flat_map(str::lines));
        for arguments in lines.filter_map(|line| line.trim_start_matches("$ ").strip_prefix("runbound ")) {
            assert_accepted(arguments);
            checked += 1;
        }
    }
    assert!(checked > 15, "{checked}");
}

#[test]
fn bash_completes_a_command() {
    let script = printed(&["completions", "bash"])
        + "\nCOMP_WORDS=(runbound rec); COMP_CWORD=1; _runbound runbound rec runbound; echo $COMPREPLY";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("script"), script).unwrap();
    assert_eq!(Command::new("bash").arg(folder.path().join("script")).output().unwrap().stdout, b"reconcile\n");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = tempfile::tempdir().unwrap();
    let events = [
        r#"{"type":"grant.issued","run_id":"r","grant_id":"g","provider":"p","credential_ref":"c"}"#,
        r#"{"type":"run.completed","run_id":"r"}"#,
    ];
    std::fs::write(folder.path().join("events"), events.join("\n")).unwrap();
    let list = ["reconcile", "--show-list", "--file", "events"];
    for arguments in
        [&["--help"][..], &["completions", "zsh"], &["replay", "events"], &["inspect", "events"], &list, &["demo"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let Output { status, stderr, .. } = runbound(arguments).current_dir(&folder).stdout(writer).output().unwrap();
        assert!(status.success() && stderr.is_empty(), "{arguments:?}: {}", String::from_utf8_lossy(&stderr));
    }
}

#[test]
fn replay_reports_on_what_a_pipe_has_given_without_waiting_for_more() {
    let mut replay = runbound(&["replay", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut events, remarks) = (replay.stdin.take().unwrap(), BufReader::new(replay.stderr.take().unwrap()));
    writeln!(events, r#"{{"type":"run.completed","run_id":"r","time":"2026-03-02T09:00:00Z"}}"#).unwrap();
    writeln!(events, r#"{{"type":"run.heartbeat","run_id":"r","time":"2026-03-02T10:00:00Z"}}"#).unwrap();
    let (sender, first_remark) = mpsc::channel();
    std::thread::spawn(move || sender.send(remarks.lines().next()));
    let remark = first_remark.recv_timeout(Duration::from_secs(60)).unwrap().unwrap().unwrap();
    assert!(remark.contains("activity_after_end"), "{remark}");
    drop(events);
    assert!(replay.wait().unwrap().success());
}
