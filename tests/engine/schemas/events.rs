//! The schemas of events, made from the tables that drive the decoder.

use runbound::model::{EventType, Field, FieldSpec, MAX_LIST_ENTRIES, Shape};
use serde_json::{Map, Value, json};
use strum::VariantArray;

use super::{DIALECT, record_name};

pub fn generate() -> Vec<(String, Value)> {
    let files = |event: &EventType| {
        [(format!("events/{event}.json"), json_schema(*event)), (format!("events/{event}.avsc"), avro_schema(*event))]
    };
    EventType::VARIANTS.iter().flat_map(files).collect()
}

fn description(event: EventType) -> String {
    let source = event.role().map_or("any source".into(), |role| format!("a source with the {role} role"));
    format!("The runbound event {event}, taken from {source}.")
}

fn json_shape(shape: Shape, required: bool) -> Value {
    let (mut types, mut schema) = match shape {
        Shape::Text => (vec!["string", "number"], json!({})),
        Shape::List => {
            (vec!["array", "string"], json!({"items": {"type": ["string", "number"]}, "maxItems": MAX_LIST_ENTRIES}))
        }
        Shape::Time => (vec!["string", "number"], json!({"format": "date-time"})),
        Shape::Flag => (vec!["boolean"], json!({})),
        Shape::Count => (vec!["integer"], json!({"minimum": 0, "maximum": i32::MAX})),
        Shape::Number => (vec!["number"], json!({"minimum": 0})),
    };
    if !required {
        types.push("null");
    } else if shape == Shape::Text {
        schema["minLength"] = 1.into();
    }
    schema["type"] = types.into();
    schema
}

fn json_schema(event: EventType) -> Value {
    let names = |fields: &[Field]| fields.iter().map(Field::to_string).collect::<Vec<_>>();
    let mut properties = Map::new();
    for spec in event.fields() {
        for name in [spec.field].into_iter().chain(spec.field.alias()) {
            properties.insert(name.to_string(), json_shape(spec.shape, spec.required));
        }
    }
    let mut required: Vec<Field> = event.fields().iter().filter(|spec| spec.required).map(|spec| spec.field).collect();
    let needs_run = required.contains(&Field::run_id);
    required.retain(|field| *field != Field::run_id);
    let mut fields = json!({"type": "object", "properties": properties, "required": names(&required)});
    if !event.alternatives().is_empty() {
        fields["anyOf"] = event.alternatives().iter().map(|set| json!({"required": names(set)})).collect();
    }

    let mut flat = json!({"$ref": "#/$defs/fields"});
    let mut structured = json!({"properties": {"data": flat}, "required": ["data"]});
    if needs_run {
        let named = json!([{"required": ["run_id"]}, {"required": ["task_id"]}]);
        structured["anyOf"] = json!([{"required": ["subject"]}, {"properties": {"data": {"anyOf": named}}}]);
        flat["anyOf"] = named;
    }
    let text = json_shape(Shape::Text, false);
    json!({
        "$schema": DIALECT,
        "title": event,
        "description": description(event) + " A CloudEvent with the fields in `data`, or a flat object.",
        "type": "object",
        "properties": {"type": {"const": event}, "id": text, "source": text, "time": json_shape(Shape::Time, false)},
        "required": ["type"],
        "if": {"required": ["specversion"]},
        "then": structured,
        "else": flat,
        "$defs": {"fields": fields},
    })
}

fn avro_field(&FieldSpec { field, shape, required }: &FieldSpec) -> Value {
    let mut branches = match shape {
        Shape::Text => vec![json!("string")],
        Shape::List => vec![json!({"type": "array", "items": "string"})],
        Shape::Time => vec![json!("string"), json!({"type": "long", "logicalType": "timestamp-micros"})],
        Shape::Flag => vec![json!("boolean")],
        Shape::Count => vec![json!("int")],
        Shape::Number => vec![json!("double")],
    };
    if required {
        return json!({"name": field.to_string(), "type": branches[0]});
    }
    branches.insert(0, json!("null"));
    json!({"name": field.to_string(), "type": branches, "default": null})
}

fn avro_schema(event: EventType) -> Value {
    let attributes = [(Field::id, Shape::Text), (Field::source, Shape::Text), (Field::time, Shape::Time)]
        .map(|(field, shape)| FieldSpec { field, shape, required: false });
    let mut fields = vec![json!({"name": "type", "type": "string", "default": event})];
    fields.extend(attributes.iter().chain(event.fields()).map(avro_field));
    let set = |fields: &&[Field]| fields.iter().map(Field::to_string).collect::<Vec<_>>().join(" and ");
    let sets: Vec<String> = event.alternatives().iter().map(set).collect();
    let needs = if sets.is_empty() { String::new() } else { format!(" It needs {}.", sets.join(", or ")) };
    json!({
        "type": "record",
        "namespace": "runbound.events",
        "name": record_name(event.into()),
        "doc": description(event) + &needs,
        "fields": fields,
    })
}
