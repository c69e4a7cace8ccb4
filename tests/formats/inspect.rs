use serde_json::json;

use crate::support::{Folder, json_lines};

#[test]
fn each_record_is_shown_with_its_line_and_what_it_became() {
    let records = json_lines(&[
        json!({"type": "run.failed", "task_id": 7, "time": 1_772_442_000}),
        json!({"type": "x"}),
        json!({}),
    ]);
    let ran = Folder::new().with("in", records).run("inspect in");
    let event = json!({"type": "run.failed", "run_id": "7", "time": "2026-03-02T09:00:00Z"});
    assert_eq!(
        ran.lines(),
        [
            json!({"file": "in", "line": 1, "event": event}),
            json!({"file": "in", "line": 2, "finding": "unknown_type", "detail": "`x` is not known, and is dropped"}),
            json!({"file": "in", "line": 2, "ignored": "unknown type"}),
            json!({"file": "in", "line": 3, "rejected": "`type` is missing, or is not a string"}),
        ]
    );
    assert_eq!((ran.code, &*ran.stderr), (1, "events: 1, ignored: 1, rejected: 1, findings: 1\n"));
}

#[test]
fn a_file_takes_the_settings_of_its_format_or_of_the_source_that_is_named() {
    let settings = "[[sources]]\ntopic = 'a'\nroles = []\nrun_id_prefix = 'a/'\n[[sources]]\ntopic = 'b'\nroles = []\n\
                    [[sources]]\ntopic = 'c'\nroles = []\nformat = 'm.toml'\nrun_id_prefix = 'c/'";
    let mapping = "[[rules]]\ntype = 'run.failed'\nfields.run_id = 'data.run_id'";
    let folder = Folder::new()
        .with("c.toml", settings)
        .with("m.toml", mapping)
        .with("in", r#"{"type":"run.failed","run_id":1}"#);
    for (arguments, run_id) in [("a=in", "a/1"), ("b=in", "1"), ("./m.toml=in", "c/1"), ("--format m.toml in", "c/1")] {
        assert_eq!(folder.run(&format!("inspect --config c.toml {arguments}")).lines()[0]["event"]["run_id"], run_id);
    }
    let ambiguous = folder.run("inspect --config c.toml in");
    assert!(ambiguous.code == 2 && ambiguous.stderr.contains("a=FILE"), "{ambiguous:?}");
}

#[test]
fn a_dump_of_kafka_records_keeps_their_headers() {
    let dumps = json_lines(&[
        json!({"headers": {"ce_type": "run.failed"}, "value": {"run_id": "r"}}),
        json!({"topic": "t", "offset": 0, "headers": ["ce_type", "run.failed", "ce_subject", "r"], "payload": null}),
        json!({"topic": "t", "offset": 1, "ts": 1_772_442_000_000_u64, "payload": r#"{"type":"run.failed","run_id":"r"}"#}),
        json!({"specversion": "1.0", "type": "run.failed", "run_id": "r", "headers": {}, "payload": "not a dump"}),
    ]);
    let lines = Folder::new().pipe("inspect -", &dumps).lines();
    assert_eq!(lines.iter().map(|line| line["event"]["run_id"].clone()).collect::<Vec<_>>(), ["r"; 4]);
    assert_eq!(lines[2]["event"]["time"], "2026-03-02T09:00:00Z");
}
