//! Real events and commands, held against the published schemas by other people's validators.

use std::collections::{BTreeMap, BTreeSet};

use apache_avro::Schema;
use apache_avro::types::Value as Avro;
use jsonschema::Validator;
use runbound::formats::Decoded;
use runbound::model::{EventType, Field, Role, Shape};
use serde_json::{Value, json};
use strum::VariantArray;

use super::published;
use crate::notation::decode;
use crate::timelines;

struct Published {
    json: Validator,
    avro: Option<Schema>,
    source: Value,
}

/// By `type`.
fn schemas(groups: &[&str]) -> BTreeMap<String, Published> {
    let (files, mut schemas) = (published(), BTreeMap::new());
    for (path, source) in &files {
        let Some((group, name)) = path.strip_suffix(".json").and_then(|stem| stem.split_once('/')) else { continue };
        if groups.contains(&group) {
            let json = jsonschema::options().should_validate_formats(true).build(source).unwrap();
            let avro = files.get(&format!("{group}/{name}.avsc")).map(|schema| Schema::parse(schema.clone()).unwrap());
            schemas.insert(name.to_owned(), Published { json, avro, source: source.clone() });
        }
    }
    schemas
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(members) = value else { return value };
    members
        .into_iter()
        .filter(|(_, member)| !member.is_null())
        .map(|(key, member)| (key, without_nulls(member)))
        .collect()
}

/// What is left of a record once it has been fitted to the schema.
fn through_avro(record: &Value, schema: &Schema) -> Value {
    without_nulls(Avro::try_from(record.clone()).unwrap().resolve(schema).unwrap().try_into().unwrap())
}

fn assert_described(value: &Value, schema: &Value) {
    for (key, member) in value.as_object().into_iter().flatten() {
        assert!(schema["properties"].get(key).is_some(), "`{key}` is not in the schema");
        assert_described(member, &schema["properties"][key]);
    }
}

#[test]
fn all_that_the_timelines_publish_fits_its_schemas_with_no_field_left_over() {
    let (schemas, mut seen) = (schemas(&["commands", "audit"]), BTreeSet::new());
    for record in timelines::all().iter().flat_map(|timeline| timeline.play(1, false).0.out.published) {
        let (name, schema) = schemas.get_key_value(record["type"].as_str().unwrap()).unwrap();
        schema.json.validate(&record).unwrap_or_else(|error| panic!("{error}: {record}"));
        assert_described(&record, &schema.source);
        if let Some(avro) = &schema.avro {
            assert_eq!(through_avro(&record, avro), without_nulls(record));
        }
        seen.insert(name);
    }
    assert!(seen.into_iter().eq(schemas.keys()));
}

fn sample(shape: Shape) -> Value {
    match shape {
        Shape::Text => json!("x"),
        Shape::List => json!(["x", "y"]),
        Shape::Time => json!("2030-01-01T00:00:00Z"),
        Shape::Flag => json!(true),
        Shape::Count => json!(2),
        Shape::Number => json!(1.5),
    }
}

fn flat_and_structured(kind: EventType, has: impl Fn(Field) -> bool) -> [Value; 2] {
    let fields = kind.fields().iter().filter(|spec| has(spec.field));
    let mut flat: Value = fields.map(|spec| (spec.field.to_string(), sample(spec.shape))).collect();
    let structured = json!({"specversion": "1.0", "id": "e", "source": "/test", "type": kind, "data": flat});
    flat["type"] = json!(kind);
    [flat, structured]
}

#[test]
fn an_event_fits_its_schemas_exactly_when_the_decoder_takes_it() {
    let schemas = schemas(&["events"]);
    for &kind in EventType::VARIANTS {
        let (schema, specs) = (&schemas[&kind.to_string()], kind.fields());
        let mut events = Vec::from(flat_and_structured(kind, |_| true));
        for varied in specs {
            let is_required = |field| specs.iter().any(|spec| spec.field == field && spec.required);
            events.extend(flat_and_structured(kind, |field| field != varied.field));
            events.extend(flat_and_structured(kind, |field| field == varied.field || is_required(field)));
        }
        for event in events {
            let is_taken = matches!(decode(event.to_string().as_bytes(), Role::VARIANTS)[..], [Decoded::Event { .. }]);
            assert_eq!(schema.json.is_valid(&event), is_taken, "{event}");
            if is_taken && event.get("data").is_none() {
                assert_eq!(through_avro(&event, schema.avro.as_ref().unwrap()), event);
            }
        }
    }
}
