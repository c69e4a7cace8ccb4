//! `schemas/` against the last release's. At a release: `jq -c . schemas/*/*.avsc > tests/formats/released_schemas.jsonl`.

use apache_avro::Schema;
use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};
use serde_json::json;

use crate::avro::record;

/// Producers and consumers upgrade in any order, so each version must read all that the other writes.
fn are_compatible(one: &Schema, other: &Schema) -> bool {
    matches!(SchemaCompatibility::mutual_read(one, other), Ok(Compatibility::Full))
}

#[test]
fn every_released_schema_has_a_compatible_successor() {
    let files =
        ["schemas/events", "schemas/commands"].into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let files = files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "avsc"));
    let current: Vec<_> =
        files.map(|path| Schema::parse_str(&std::fs::read_to_string(path).unwrap()).unwrap()).collect();
    for released in include_str!("released_schemas.jsonl").lines().map(|line| Schema::parse_str(line).unwrap()) {
        let successor = current.iter().find(|schema| schema.name() == released.name());
        assert!(successor.is_some_and(|it| are_compatible(it, &released)), "{}", released.name().unwrap());
    }
}

#[test]
fn only_a_field_with_a_default_may_be_added_and_none_retyped() {
    let released = Schema::parse(record("R", json!([["a", "string"]]))).unwrap();
    let follows = |schema| are_compatible(&Schema::parse(schema).unwrap(), &released);
    let mut grown = record("R", json!([["a", "string"], ["b", "string"]]));
    assert!(!follows(grown.clone()) && !follows(record("R", json!([["a", ["null", "string"]]]))));
    grown["fields"][1]["default"] = "".into();
    assert!(follows(grown));
}
