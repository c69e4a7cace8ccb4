//! `runbound demo`, the one way through Kafka that needs no server.

use std::process::Command;

#[test]
fn the_demo_shows_each_command_and_exits_by_itself() {
    let output = Command::new(env!("CARGO_BIN_EXE_runbound")).arg("demo").output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    let revocations = printed.lines().filter(|line| line.contains("credential.revoke"));
    let reasons: Vec<_> = revocations.filter_map(|line| line.split("reason=").nth(1)?.split(' ').next()).collect();
    assert_eq!(reasons, ["run_completed", "role_changed", "run_silent"], "{printed}");
}
