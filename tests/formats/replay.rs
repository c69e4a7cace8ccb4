use serde_json::{Value, json};

use crate::support::{Folder, grant, json_lines};

fn at(clock: &str) -> String {
    format!("2026-03-02T{clock}Z")
}

fn event(name: &str, clock: &str) -> Value {
    json!({"type": name, "run_id": "r1", "time": at(clock)})
}

fn whole_run() -> [Value; 3] {
    [event("run.started", "09:00:00"), grant("r1", "g1", &at("09:00:01")), event("run.completed", "09:30:00")]
}

#[test]
fn files_are_merged_by_arrival() {
    let [start, grant, end] = whole_run();
    let folder = Folder::new().with("runs", json_lines(&[start, end])).with("grants", json_lines(&[grant]));
    // Read one after the other, the grant would be an orphan in one order and come after the end in the other.
    for arguments in ["replay runs grants", "replay grants runs"] {
        let ran = folder.run(arguments);
        assert_eq!((ran.code, ran.revoked(), &*ran.stderr), (0, vec!["g1 run_completed".into()], ""));
        assert_eq!(ran.lines()[0]["time"], at("09:30:00"));
    }
}

#[test]
fn arrival_is_recordedtime_then_time_then_a_millisecond_later_and_never_goes_back() {
    for (members, arrival) in [
        (json!({"time": at("09:10:00"), "recordedtime": at("09:20:00")}), "09:20:00"),
        (json!({"time": at("09:10:00")}), "09:10:00"),
        (json!({}), "09:00:01.001"),
        (json!({"time": at("08:00:00")}), "09:00:01"),
    ] {
        let [start, grant, _] = whole_run();
        let mut end = members;
        (end["type"], end["run_id"]) = ("run.failed".into(), "r1".into());
        let ran = Folder::new().pipe("replay -", &json_lines(&[start, grant, end]));
        assert_eq!(ran.lines()[0]["time"], at(arrival));
    }
}

#[test]
fn the_clock_stops_at_the_last_arrival_or_at_until() {
    let folder = Folder::new()
        .with("orphan", json_lines(&[grant("r9", "g9", &at("09:00:00"))]))
        .with("run", json_lines(&whole_run()));
    assert!(folder.run("replay orphan").revoked().is_empty());
    assert_eq!(folder.run("replay orphan run --until 2026-03-02T09:10:00Z").revoked(), ["g9 orphaned"]);
}

#[test]
fn a_rejected_line_is_named_and_costs_only_itself_and_the_exit_code() {
    let [start, grant, end] = whole_run();
    let ran =
        Folder::new().with("events", format!("{start}\n{{\"type\": private\n{grant}\n{end}")).run("replay events");
    assert_eq!((ran.code, ran.revoked()), (1, vec!["g1 run_completed".into()]));
    let rejection: Value = serde_json::from_str(&ran.stderr).unwrap();
    assert_eq!((&rejection["data"]["file"], &rejection["data"]["line"]), (&json!("events"), &json!(2)));
    assert!(!ran.stderr.contains("private"));
}

#[test]
fn a_usage_error_exits_2_and_names_the_cause() {
    let folder = Folder::new().with("events", "").with("bad.toml", "[rules]\nsetle = '1s'");
    for (arguments, named) in [
        ("replay", "FILE"),
        ("replay absent", "absent"),
        ("replay .", "cannot read"),
        ("replay xml=events", "openlineage"),
        ("replay events --until soon", "RFC 3339"),
        ("replay events --config bad.toml", "setle"),
    ] {
        let ran = folder.run(arguments);
        assert!(ran.code == 2 && ran.stderr.contains(named) && ran.stdout.is_empty(), "{arguments}: {ran:?}");
    }
    assert_eq!(folder.run("replay events").code, 0);
}

#[test]
fn files_as_people_save_them_give_the_same_commands() {
    let plain = json_lines(&whole_run());
    let expected = Folder::new().pipe("replay -", &plain).stdout;
    assert!(expected.contains("run_completed"));
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    for saved in [
        format!("\u{feff}{}", plain.replace('\n', "\r\n\r\n")).into(),
        serde_json::to_vec_pretty(&whole_run()).unwrap(),
        plain.replace("09:30:00Z", "10:30:00+01:00").replace(":00Z", ":00").into(),
        plain.replace("\"2026-03-02T09:30:00Z\"", "1772443800000").into(),
        utf16(&plain),
    ] {
        let folder = Folder::new().with("events", saved).with("settings.toml", utf16("[rules]\r\nsettle = '2s'\r\n"));
        assert_eq!(folder.run("replay events --config settings.toml").stdout, expected);
    }
}
