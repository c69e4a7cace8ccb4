//! The schemas of commands, findings and rejections. One description gives both the JSON Schema and the Avro.

use runbound::model::{Answer, EventType, FindingKind, Reason, Timer};
use serde::Serialize;
use serde_json::{Map, Value, json};
use strum::VariantArray;

use self::Presence::{Always, Nullable, Optional, OptionalOrNull};
use self::Type::{Constant, Flag, Int, Long, Record, Text, Time};
use super::{DIALECT, record_name};

enum Type {
    Text,
    Time,
    Flag,
    Int,
    Long,
    Constant(&'static str),
    /// A string in Avro, so that a new name breaks no reader.
    OneOf(Value),
    Record(String, Vec<Member>),
}

/// Avro has no absent field, so all but `Always` are a union with null there.
#[derive(Clone, Copy)]
enum Presence {
    Always,
    Nullable,
    Optional,
    OptionalOrNull,
}

type Member = (&'static str, Type, Presence);

fn one_of(names: &[impl Serialize]) -> Type {
    Type::OneOf(json!(names))
}

impl Type {
    fn json(&self) -> Value {
        match self {
            Text => json!({"type": "string"}),
            Time => json!({"type": "string", "format": "date-time"}),
            Flag => json!({"type": "boolean"}),
            Int | Long => json!({"type": "integer", "minimum": 0}),
            Constant(text) => json!({"const": text}),
            Self::OneOf(names) => json!({"enum": names}),
            Record(_, members) => {
                let mut properties = Map::new();
                for (name, kind, presence) in members {
                    let mut schema = kind.json();
                    if matches!(presence, Nullable | OptionalOrNull) {
                        schema["type"] = json!([schema["type"], "null"]);
                    }
                    properties.insert((*name).into(), schema);
                }
                let required =
                    members.iter().filter(|member| matches!(member.2, Always | Nullable)).map(|member| member.0);
                json!({"type": "object", "properties": properties, "required": required.collect::<Value>()})
            }
        }
    }

    fn avro(&self) -> Value {
        match self {
            Text | Time | Constant(_) | Self::OneOf(_) => json!("string"),
            Flag => json!("boolean"),
            Int => json!("int"),
            Long => json!("long"),
            Record(name, members) => {
                let field = |(name, kind, presence): &Member| match presence {
                    Always => json!({"name": name, "type": kind.avro()}),
                    _ => json!({"name": name, "type": ["null", kind.avro()], "default": null}),
                };
                json!({"type": "record", "name": name, "fields": members.iter().map(field).collect::<Value>()})
            }
        }
    }
}

fn cloud_event(wire_name: &'static str, subject: Option<Presence>, data: Vec<Member>) -> Type {
    let mut members = vec![
        ("specversion", Constant("1.0"), Always),
        ("id", Text, Always),
        ("source", Text, Always),
        ("type", Constant(wire_name), Always),
    ];
    members.extend(subject.map(|presence| ("subject", Text, presence)));
    members.extend([("time", Time, Always), ("data", Record(record_name(wire_name) + "Data", data), Always)]);
    Record(record_name(wire_name), members)
}

fn with_grounds(members: impl IntoIterator<Item = Member>) -> Vec<Member> {
    let position = vec![("partition", Int, Always), ("offset", Long, Always)];
    let cause = vec![
        ("id", Text, OptionalOrNull),
        ("source", Text, OptionalOrNull),
        ("type", one_of(EventType::VARIANTS), Optional),
        ("timer", one_of(Timer::VARIANTS), Optional),
        ("time", Time, Always),
        ("journal", Record("JournalPosition".into(), position), Always),
    ];
    let grounds = [("reason", one_of(Reason::VARIANTS), Always), ("cause", Record("Cause".into(), cause), Always)];
    members.into_iter().chain(grounds).collect()
}

fn commands() -> [(&'static str, &'static str, Vec<Member>); 4] {
    let run_id = || ("run_id", Text, Always);
    [
        (
            "credential.revoke",
            "Revoke this credential. It names either a run and a grant, or a family.",
            with_grounds([
                ("run_id", Text, Optional),
                ("grant_id", Text, Optional),
                ("family", Text, Optional),
                ("provider", Text, Always),
                ("credential_ref", Text, Always),
            ]),
        ),
        (
            "run.reauthorization_required",
            "The run needs a new approval: for one provider if it names one, else for all.",
            with_grounds([run_id(), ("actor_id", Text, Nullable), ("provider", Text, Optional)]),
        ),
        (
            "run.access_ended",
            "The attempt has no access any more, and its orchestrator should stop it.",
            with_grounds([run_id(), ("attempt", Int, Always)]),
        ),
        (
            "access.decided",
            "The gate's answer to an access.requested.",
            vec![
                run_id(),
                ("request_id", Text, Always),
                ("allowed", Flag, Always),
                ("reason", one_of(Answer::VARIANTS), Always),
                ("retryable", Flag, Always),
                ("not_after", Time, Nullable),
                ("family_version", Int, Nullable),
                ("credential_ref", Text, Nullable),
            ],
        ),
    ]
}

/// A Kafka record, a line of a file or an HTTP caller.
fn with_place(members: impl IntoIterator<Item = Member>) -> Vec<Member> {
    let place =
        [("topic", Text), ("partition", Int), ("offset", Long), ("file", Text), ("line", Long), ("caller", Text)];
    members.into_iter().chain(place.map(|(name, kind)| (name, kind, Optional))).collect()
}

fn titled(event: &Type, title: &str, description: &str) -> Value {
    let mut schema = event.json();
    (schema["$schema"], schema["title"], schema["description"]) = (DIALECT.into(), title.into(), description.into());
    schema
}

pub fn generate() -> Vec<(String, Value)> {
    let mut files = Vec::new();
    for (name, description, data) in commands() {
        let event = cloud_event(name, Some(Always), data);
        let mut avro = event.avro();
        (avro["namespace"], avro["doc"]) = ("runbound.commands".into(), description.into());
        files.push((format!("commands/{name}.avsc"), avro));
        files.push((format!("commands/{name}.json"), titled(&event, name, description)));
    }
    let finding = with_place([
        ("finding", one_of(FindingKind::VARIANTS), Always),
        ("detail", Text, Always),
        ("run_id", Text, Optional),
        ("grant_id", Text, Optional),
        ("family", Text, Optional),
    ]);
    for (name, description, subject, data) in [
        ("audit.finding", "Something that runbound noticed and did not act on.", Some(Optional), finding),
        ("record.rejected", "Where a record was, and why it was refused.", None, with_place([("cause", Text, Always)])),
    ] {
        files.push((format!("audit/{name}.json"), titled(&cloud_event(name, subject, data), name, description)));
    }
    files
}
