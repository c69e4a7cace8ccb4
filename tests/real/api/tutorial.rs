//! What the docs and `--dev` tell a newcomer to type.

use std::path::Path;
use std::process::Command;

use crate::providers::servers::setting;
use crate::support::{Instance, eventually};

/// The content of each fenced block in this language.
fn blocks<'a>(page: &'a str, language: &str) -> impl Iterator<Item = &'a str> {
    let opening = format!("{language}\n");
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(&opening))
}

fn bash(script: &str, folder: &Path) -> Command {
    let mut bash = Command::new("timeout");
    bash.args(["120", "bash", "-ec", &format!("exec 2>&1; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}")]);
    let binaries = Path::new(env!("CARGO_BIN_EXE_runbound")).parent().unwrap();
    bash.env("PATH", format!("{}:{}", binaries.display(), setting("PATH"))).current_dir(folder);
    bash
}

#[test]
fn the_tutorial_reaches_a_revoked_vault_token_through_the_example_broker() {
    let (page, folder) = (include_str!("../../../docs/integrating.md"), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples"), folder.path().join("examples"))
        .unwrap();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let script = blocks(page, "sh").collect::<String>().replace("127.0.0.1:8420", &address);
    let vault = setting("TEST_VAULT_URL");
    let mut bash = bash(&script, folder.path());
    bash.env("VAULT_ADDR", &vault).env("VAULT_TOKEN", setting("TEST_VAULT_TOKEN"));
    let output = bash.env("RUNBOUND_LISTEN", address).env("RUNBOUND__PROVIDERS__VAULT__URL", vault).output().unwrap();

    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{printed}");
    let mut lines = printed.lines();
    for expected in blocks(page, "text").flat_map(str::lines) {
        assert!(lines.any(|line| line == expected), "no {expected:?} in its place in:\n{printed}");
    }
}

#[test]
fn the_curl_lines_that_dev_prints_work() {
    let (folder, mut serve) = (tempfile::tempdir().unwrap(), Command::new(env!("CARGO_BIN_EXE_runbound")));
    serve.args(["serve", "--dev", "--listen", "127.0.0.1:0"]).current_dir(&folder);
    let mut instance = Instance::spawn(serve, folder.path().join("log"));
    let lines = eventually("three curl lines", || {
        let lines: Vec<_> =
            instance.log().lines().filter(|line| line.starts_with("  curl")).map(String::from).collect();
        (lines.len() == 3).then_some(lines)
    });
    let printed = String::from_utf8(bash(&lines.join("\n"), folder.path()).output().unwrap().stdout).unwrap();
    for expected in [r#""accepted":1"#, r#""allowed":true"#, r#""state":"access_valid""#] {
        assert!(printed.contains(expected), "{printed}");
    }
    assert!(instance.stop().success());
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1, "it kept something");
}
