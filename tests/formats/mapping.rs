use serde_json::json;

use crate::redaction::{assert_no_secret, secret};
use crate::support::{ALL_ROLES, Folder, Source};

const BUILDS: &str = r#"
kind = "headers.kind || data.state"
fields = { run_id = "data.build.number", time = "data.at" }

[[rules]]
on = ["queued"]
ignore = "it has not begun"

[[rules]]
on = ["running"]
type = "run.started"
fields = { roles = "data.user.groups[].name", purpose = "'build'" }
continue = true

[[rules]]
on = ["running"]
each = "data.leases"
type = "grant.issued"
fields = { grant_id = "item.id", credential_ref = "item.ref", provider = "'vault'" }

[[rules]]
on = ["done.*"]
when = "data.exit == `0`"
type = "run.completed"
fields.reason = "join('-', data.notes)"

[[rules]]
on = ["odd"]
when = "starts_with(data.at, 'x')"
finding = "it is odd"
"#;

pub fn mapped(mapping: &str, settings: &str) -> Result<Source, String> {
    Source::try_new(Folder::new().with("m.toml", mapping).path(), &format!("format = 'm.toml'\n{settings}"))
}

#[test]
fn rules_give_no_event_one_or_many() {
    let mut source = mapped(BUILDS, &format!("{ALL_ROLES}\nrun_id_prefix = 'b'")).unwrap();
    let leases = json!([{"id": "g1", "ref": "a"}, {"id": "g2"}]);
    for (mut record, expected) in [
        (json!({"state": "queued"}), "ignored"),
        (
            json!({"state": "running", "user": {"groups": [{"name": "x"}, {"name": "y"}]}, "leases": leases}),
            "run.started purpose=build roles=[x,y] run_id=b7; \
             grant.issued credential_ref=a grant_id=g1 provider=vault run_id=b7; rejected",
        ),
        (json!({"state": "done.ok", "exit": 0, "notes": ["a", "b"]}), "run.completed reason=a-b run_id=b7"),
        // The expression for the reason fails, and the run ends all the same.
        (json!({"state": "done.ok", "exit": 0}), "run.completed run_id=b7; finding"),
        (json!({"state": "done.bad", "exit": 1}), "ignored"),
        (json!({"state": "odd", "at": "x"}), "finding"),
        (json!({"state": "odd"}), "rejected"),
        (json!({"state": "run.failed"}), "finding; ignored"),
        (json!({}), "rejected"),
    ] {
        record["build"] = json!({"number": 7});
        assert_eq!(source.json(&record).summary(), expected, "{record}");
    }
}

#[test]
fn headers_are_seen_and_roles_and_redaction_apply() {
    let record = json!({"build": {"number": 7}, "exit": 0, "notes": [secret()], "at": 1_772_442_000}).to_string();
    let mut source = mapped(BUILDS, "roles = []").unwrap();
    let outcome = source.with_headers(&[("Kind", "done.ok")], &record);
    assert_eq!(outcome.time(), "2026-03-02T09:00:00Z");
    assert_no_secret(&outcome);
    source.with_headers(&[("kind", "running")], &record).assert_rejected("orchestrator role");
}

#[test]
fn a_mistake_in_a_mapping_is_named_before_any_record() {
    for (rule, named) in [
        ("type = 'run.done'", "run.done"),
        ("type = 'run.failed'", "needs `fields.run_id`"),
        ("type = 'run.failed'\nfields = { run_id = 'data.a', reson = 'data.b' }", "no field `reson`"),
        ("type = 'run.failed'\nfields.run_id = 'data.['", "rules[0].fields.run_id`: not JMESPath"),
        ("type = 'run.failed'\nfields.run_id = 'data.a || build.id'", "a path starts with one of data"),
        ("type = 'run.failed'\nfields.run_id = 'lower(data.a)'", "no function lower"),
        ("ignore = 'a'\nfinding = 'b'", "set one of"),
        ("ignore = 'a'\non = ['b']", "needs a `kind`"),
        ("ignore = 'a'\nif = 'data.b'", "unknown field `if`"),
        ("ignore = 'a'\n[fields]\nrun = 'data.a'", "`fields.run`"),
        ("ignore = ", "line 2"),
    ] {
        let error = mapped(&format!("[[rules]]\n{rule}"), ALL_ROLES).err().expect(rule);
        assert!(error.contains(named) && error.contains("m.toml"), "{error}");
    }
}
