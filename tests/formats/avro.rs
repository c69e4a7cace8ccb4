use apache_avro::headers::{HeaderBuilder, RabinFingerprintHeader};
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Codec, DeflateSettings, Schema, Writer};
use proptest::prelude::*;
use runbound::formats::Input;
use runbound::model::FindingKind::UnknownField;
use runbound::model::Time;
use serde_json::{Value, json};

use crate::redaction::{assert_no_secret, secret};
use crate::support::{ALL_ROLES, Folder, Source, grant, json_lines};

pub fn record(name: &str, fields: Value) -> Value {
    let fields = fields.as_array().unwrap().iter().map(|field| json!({"name": field[0], "type": field[1]}));
    json!({"type": "record", "name": name, "fields": fields.collect::<Vec<_>>()})
}

pub fn datum(schema: &Value, value: Value) -> Vec<u8> {
    let schema = Schema::parse(schema.clone()).unwrap();
    let value = Avro::try_from(value).unwrap().resolve(&schema).unwrap();
    GenericDatumWriter::builder(&schema).build().unwrap().write_value_to_vec(value).unwrap()
}

pub fn prefixed(id: u8, datum: &[u8]) -> Vec<u8> {
    [&[0, 0, 0, 0, id], datum].concat()
}

pub fn ending() -> (Value, Vec<u8>) {
    let schema = record("End", json!([["type", "string"], ["run_id", "string"]]));
    let datum = datum(&schema, json!({"type": "run.failed", "run_id": "r1"}));
    (schema, datum)
}

pub const ENDED: &str = "run.failed run_id=r1";

/// The schema has the id 7. `m.toml` shows a record's `x` as JSON, in the reason.
fn source_of(schema: &Value, format: &str) -> Source {
    let mapping = "[[rules]]\ntype = 'run.failed'\nfields = { run_id = \"'r'\", reason = 'to_string(data.x)' }";
    let folder = Folder::new().with("s.avsc", schema.to_string()).with("m.toml", mapping);
    let avro = "[avro]\nschema_files = ['s.avsc']\nschema_ids.7 = 's.avsc'";
    Source::try_new(folder.path(), &format!("format = '{format}'\n{ALL_ROLES}\n{avro}")).unwrap()
}

fn published(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(format!("schemas/events/{name}.avsc")).unwrap()).unwrap()
}

#[test]
fn every_framing_gives_the_same_event() {
    let (schema, datum) = ending();
    let mut source = source_of(&schema, "native");
    let single_object = RabinFingerprintHeader::from_schema(&Schema::parse(schema).unwrap()).build_header();
    let headers = [("__value_schema_id", &[0, 0, 0, 0, 9][..]), ("__value_schema_id", &[0, 0, 0, 0, 7])];
    for outcome in [
        source.bytes(prefixed(7, &datum)),
        source.bytes([single_object, datum.clone()].concat()),
        source.read(Input { value: &datum, headers: &headers, timestamp: None }),
        source.bytes(prefixed(9, br#"{"type":"run.failed","run_id":"r1"}"#)),
    ] {
        assert_eq!(outcome.summary(), ENDED);
    }
    source.bytes(prefixed(9, &datum)).assert_rejected("id 9 is not known");
    source.bytes([&[0xc3, 1, 1, 2, 3, 4, 5, 6, 7, 8], &datum[..]].concat()).assert_rejected("schema_files");
    source.with_headers(&[("__value_schema_id", "7")], &datum).assert_rejected("holds no schema id");
}

#[test]
fn a_published_schema_needs_no_setting_and_gives_what_json_gives() {
    let start = json!({"type": "run.started", "id": "e", "time": "2026-03-02T09:00:00Z", "run_id": "r\"1", "attempt": 2,
        "roles": ["a\n", "é"], "allowed_actions": [], "detached": true, "max_cost": 0.25});
    let schema = published("run.started");
    let header = RabinFingerprintHeader::from_schema(&Schema::parse(schema.clone()).unwrap()).build_header();
    let mut source = Source::new(ALL_ROLES);
    let from_avro = source.bytes([header, datum(&schema, start.clone())].concat());
    assert_eq!((from_avro.only()["attempt"].as_u64(), from_avro.events), (Some(2), source.json(&start).events));
}

#[test]
fn a_newer_writer_may_add_reorder_rename_and_retype_fields() {
    let mut schema = record(
        "End",
        json!([
            ["trace", record("Trace", json!([["spans", {"type": "map", "values": "double"}]]))],
            ["run", "long"],
            ["time", {"type": "long", "logicalType": "timestamp-millis"}],
            ["type", "string"],
        ]),
    );
    schema["fields"][1]["aliases"] = json!(["run_id"]);
    for (millis, time) in [(1_772_442_000_125_u64, "2026-03-02T09:00:00.125Z"), (200_000, "1970-01-01T00:03:20Z")] {
        let value = json!({"trace": {"spans": {"a": 1.5}}, "run": 42, "time": millis, "type": "run.failed"});
        let outcome = source_of(&schema, "native").bytes(prefixed(7, &datum(&schema, value)));
        assert_eq!((outcome.only()["run_id"].as_str(), outcome.finding_kinds()), (Some("42"), vec![UnknownField]));
        assert_eq!(outcome.time(), time);
    }
}

#[test]
fn a_typed_time_wins_over_the_record_s_and_stays_within_the_calendar() {
    let micros = json!({"type": "long", "logicalType": "timestamp-micros"});
    let schema = record("End", json!([["type", "string"], ["run_id", "string"], ["time", ["null", micros]]]));
    for (time, expected) in [
        (json!(null), "1970-01-01T00:00:07Z"),
        (json!(1), "1970-01-01T00:00:00.000001Z"),
        (json!(i64::MAX), "9999-12-3"),
    ] {
        let value = prefixed(7, &datum(&schema, json!({"type": "run.failed", "run_id": "r1", "time": time})));
        let input = Input { value: &value, headers: &[], timestamp: Some(Time::from_millis(7000)) };
        let outcome = source_of(&schema, "native").read(input);
        assert!(outcome.time().starts_with(expected), "{}", outcome.time());
        assert!(outcome.events[0].time.is_some_and(|time| time != Time::NEVER));
    }
}

#[test]
fn cloud_events_and_batches_come_in_avro_too() {
    let data = record("Data", json!([["run_id", "string"]]));
    let envelope = |data| {
        record("Event", json!([["specversion", "string"], ["type", "string"], ["trace", "string"], ["data", data]]))
    };
    let event = |data| json!({"specversion": "1.0", "type": "run.failed", "trace": "t", "data": data});
    for (schema, value) in [
        (envelope(json!(["null", data])), event(json!({"run_id": "r1"}))),
        (envelope(json!({"type": "map", "values": "string"})), event(json!({"run_id": "r1"}))),
        (envelope(json!("bytes")), event(json!(r#"{"run_id":"r1"}"#))),
        (json!({"type": "array", "items": ending().0}), json!([{"type": "run.failed", "run_id": "r1"}])),
    ] {
        assert_eq!(
            source_of(&schema, "native").bytes(prefixed(7, &datum(&schema, value))).summary(),
            ENDED,
            "{schema}"
        );
    }
    let binary = source_of(&data, "native").with_headers(&[("ce_type", "run.failed")], prefixed(7, b"\x04r1"));
    assert_eq!(binary.summary(), ENDED);
}

#[test]
fn a_mapping_sees_each_avro_type_as_plain_json() {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name, "precision": 9, "scale": 2});
    for (schema, bytes, expected) in [
        (json!(["null", "long"]), &b"\x02\xff\x01"[..], "-128"),
        (json!("boolean"), b"\x01", "true"),
        (json!("float"), &0.1_f32.to_le_bytes(), "0.1"),
        (json!("double"), &f64::NAN.to_le_bytes(), "NaN"),
        (json!("bytes"), b"\x04\xff\xfe", "//4="),
        (json!({"type": "enum", "name": "E", "symbols": ["A", "B"]}), b"\x02", "B"),
        (json!({"type": "array", "items": "int"}), b"\x01\x02\x02\x02\x04\x00", "[1,2]"),
        (json!({"type": "map", "values": "null"}), b"\x02\x02k\x00", r#"{"k":null}"#),
        (json!(["null", "Outer"]), b"\x02\x02\x00", r#"{"x":{"x":null}}"#),
        (logical("bytes", "decimal"), b"\x04\xff\x6a", "-1.5"),
        (logical("int", "date"), b"\x02", "1970-01-02T00:00:00Z"),
        (
            json!({"type": "fixed", "name": "F", "size": 16, "logicalType": "uuid"}),
            &[0x11; 16],
            "11111111-1111-1111-1111-111111111111",
        ),
    ] {
        let outcome = source_of(&record("Outer", json!([["x", schema]])), "m.toml").bytes(prefixed(7, bytes));
        assert_eq!(outcome.only()["reason"], expected, "{schema}");
    }
}

#[test]
fn a_datum_that_does_not_fit_or_would_never_end_is_rejected() {
    let endless = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f";
    for (schema, bytes, cause) in [
        (json!("string"), &b"\x08ab"[..], "ends early"),
        (json!("string"), b"\x02ab", "left over"),
        (json!("string"), b"\x01", "out of range"),
        (json!(["null", "int"]), b"\x04", "out of range"),
        (json!({"type": "array", "items": "null"}), endless, "larger than 8 MiB"),
        (json!(["null", "Outer"]), &[2; 1000], "nested more than"),
    ] {
        source_of(&record("Outer", json!([["x", schema]])), "native").bytes(prefixed(7, bytes)).assert_rejected(cause);
    }
}

#[test]
fn secrets_are_redacted_in_strings_and_lists() {
    let schema = published("run.started");
    for token in [secret(), secret().replace("hvs.", "s.")] {
        for (field, value) in [("purpose", json!(token)), ("roles", json!([token]))] {
            let bytes = datum(&schema, json!({"type": "run.started", "run_id": "r", field: value}));
            let outcome = source_of(&schema, "native").bytes(prefixed(7, &bytes));
            assert!(outcome.summary().contains("redacted:"));
            assert_no_secret(&outcome);
        }
    }
}

#[test]
fn replay_reads_containers_and_reports_one_that_is_cut_short() {
    let grants = ["g1", "g2"].map(|id| grant("r1", id, "2026-03-02T09:00:00Z"));
    let end = json_lines(&[json!({"type": "run.failed", "run_id": "r1", "time": "2026-03-02T09:01:00Z"})]);
    let schema = Schema::parse(published("grant.issued")).unwrap();
    for codec in
        [Codec::Null, Codec::Deflate(DeflateSettings::default()), Codec::Snappy, Codec::Zstandard(Default::default())]
    {
        let mut writer = Writer::with_codec(&schema, Vec::new(), codec).unwrap();
        for grant in grants.clone() {
            writer.append_value(Avro::try_from(grant).unwrap().resolve(&schema).unwrap()).unwrap();
            writer.flush().unwrap();
        }
        let whole = writer.into_inner().unwrap();
        let folder = Folder::new().with("end", &end).with("cut", &whole[..whole.len() - 20]).with("whole", whole);
        assert_eq!(folder.run("replay whole end").revoked(), ["g1 run_failed", "g2 run_failed"]);
        let cut = folder.run("replay cut end");
        assert_eq!((cut.code, cut.revoked()), (1, vec!["g1 run_failed".into()]));
    }
}

#[test]
fn a_damaged_record_gives_an_outcome_and_never_a_panic() {
    let schema = published("run.started");
    let whole = datum(
        &schema,
        json!({"type": "run.started", "run_id": "r", "roles": ["a"], "max_cost": 1.5, "time": 1_772_442_000_000_000_u64}),
    );
    let sources = std::cell::RefCell::new(["native", "m.toml"].map(|format| source_of(&schema, format)));
    proptest!(|(edits in prop::collection::vec((0..whole.len(), any::<u8>()), 1..4))| {
        let mut damaged = whole.clone();
        edits.into_iter().for_each(|(at, byte)| damaged[at] = byte);
        for source in sources.borrow_mut().iter_mut() {
            prop_assert!(!source.bytes(prefixed(7, &damaged)).summary().is_empty());
        }
    });
}
