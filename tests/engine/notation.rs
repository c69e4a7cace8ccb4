//! Journal entries in a line of text.
//!
//! An event is its type, its required fields in order, and then any others as `name=value`:
//! `grant.issued r1 g1 action=read expires_at=90`. Times are seconds, `at=` is the event's `time`, lists are separated
//! by commas, and `name=` leaves a field out. A provider is `db` unless one is named, a grant's reference is its id,
//! and a request's actor is `ana`. `from=broker` gives the source that role alone.
//!
//! The other entries are `rules NAME=VALUE...`, `gap`, `truncated`, `acknowledge`, `engine VERSION`,
//! `serve` and `serve --observe` for an instance's start, `ops VERB NAME=VALUE...` for an operator's action, and
//! `outcome RUN GRANT KIND` for what a provider's driver found.
//! `sweep live|gone|ended RUN` is a sweep's verdict, from a list made then or at `listed=`, with a grace of 60 s.
//! `found=` adds a credential from second 1 that nobody reported. `sweep stopped` is a sweep that gave up.

use runbound::config::{AvroSettings, SourceSettings};
use runbound::formats::{Decoded, Decoder, Input};
use runbound::model::{
    Credential, Entry, EventType, Field, Gap, GapKind, Holder, Note, Operation, Outcome, Presence, Role, Shape, Span,
    Sweep, SweepNews, Time, Unreported,
};
use serde_json::{Map, Value, json};
use strum::VariantArray;

/// 2030-01-01T00:00:00Z
const ORIGIN: Time = Time::from_millis(1_893_456_000_000);

pub fn at(seconds: f64) -> Time {
    ORIGIN + Span::from_seconds(seconds)
}

pub fn seconds(time: Time) -> f64 {
    (time - ORIGIN).as_seconds()
}

fn typed(text: &str, shape: Shape) -> Value {
    match shape {
        Shape::Text => text.into(),
        Shape::List if text == "[]" => json!([]),
        Shape::List => text.split(',').collect(),
        Shape::Time => text.parse().map_or(text.into(), |seconds| json!(at(seconds))),
        Shape::Flag | Shape::Count | Shape::Number => serde_json::from_str(text).unwrap(),
    }
}

/// The event as a flat JSON object.
pub fn event(line: &str, time: Time) -> Value {
    let mut words = line.split_whitespace();
    let name = words.next().unwrap();
    let specs = name.parse().map_or(&[][..], EventType::fields);
    let mut event = Map::from_iter([("type".into(), name.into()), ("time".into(), json!(time))]);
    let mut positional = specs.iter().filter(|spec| spec.field != Field::provider).map(|spec| spec.field.into());
    for word in words {
        let (key, text) = word.split_once('=').unwrap_or_else(|| (positional.next().unwrap(), word));
        let shape = specs.iter().find(|spec| spec.field.to_string() == key).map_or(Shape::Text, |spec| spec.shape);
        match (key, text) {
            ("from", _) => None,
            ("at", _) => event.insert("time".into(), typed(text, Shape::Time)),
            (_, "") => event.insert(key.into(), Value::Null),
            _ => event.insert(key.into(), typed(text, shape)),
        };
    }
    if specs.iter().any(|spec| spec.field == Field::provider && spec.required) {
        event.entry("provider").or_insert("db".into());
    }
    match (name, event.get("grant_id").cloned()) {
        ("grant.issued", Some(id)) => drop(event.entry("credential_ref").or_insert(id)),
        ("access.requested", _) => drop(event.entry("actor_id").or_insert("ana".into())),
        _ => {}
    }
    event.into()
}

pub fn decode(value: &[u8], roles: &[Role]) -> Vec<Decoded> {
    let source = SourceSettings { topic: "test".into(), roles: Some(roles.into()), ..SourceSettings::default() };
    let mut decoded = Vec::new();
    let mut decoder = Decoder::new(source, &AvroSettings::default()).unwrap();
    decoder.decode(Input { value, ..Input::default() }, &mut |each| decoded.push(each)).unwrap();
    decoded
}

fn outcome(kind: &str) -> Outcome {
    let why = "the provider said so".into();
    match kind.split_once('=') {
        Some(("expires", until)) => Outcome::Unrevocable { until: Some(at(until.parse().unwrap())), why },
        _ => match kind {
            "unrevocable" => Outcome::Unrevocable { until: None, why },
            "refused" => Outcome::Refused { why },
            plain => serde_json::from_value(plain.into()).unwrap(),
        },
    }
}

fn sweep(words: &[&str], time: Time) -> Sweep {
    let option = |name| words.iter().find_map(|word| word.strip_prefix(name));
    let listed_at = option("listed=").map_or(time, |second| at(second.parse().unwrap()));
    let found = |reference: &str| Unreported {
        provider: "db".into(),
        credential_ref: reference.into(),
        issued_at: at(1.0),
        seen_at: listed_at,
    };
    let run = |presence| SweepNews::Run {
        run_id: words[1].into(),
        presence,
        unreported: option("found=").into_iter().map(found).collect(),
    };
    let news = match words[0] {
        "live" => run(Presence::Live),
        "gone" => run(Presence::Gone { quiet_since: listed_at - Span::seconds(60) }),
        "ended" => run(Presence::Ended),
        _ => SweepNews::Stopped { why: Note::new("the list failed") },
    };
    Sweep { id: format!("test@{time}").into(), name: "test".into(), by: "serve".into(), listed_at, news }
}

fn operation(verb: &str, fields: &[&str]) -> Operation {
    let shape = |name| if matches!(name, "since" | "until") { Shape::Time } else { Shape::Text };
    let pairs = fields.iter().map(|field| field.split_once('=').unwrap());
    let fields: Map<_, _> = pairs.map(|(name, text)| (name.into(), typed(text, shape(name)))).collect();
    let variant = match verb {
        "revoke" if fields.contains_key("run_id") => "RevokeRun".into(),
        "revoke" => "RevokeActor".into(),
        _ => verb[..1].to_uppercase() + &verb[1..],
    };
    serde_json::from_value(json!({variant: fields})).unwrap()
}

/// An entry, or what the decoder has to say beside or instead of one.
pub fn entries(line: &str, time: Time) -> Vec<Result<Entry, Decoded>> {
    let gap = |kind| Entry::Gap(Gap { topic: "test".into(), partition: 0, kind });
    let taken = |action| Entry::Operation { by: "operator".into(), why: Note::new("checked"), action };
    let entry = match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["gap"] => gap(GapKind::Destroyed { from: 5, to: 9 }),
        ["truncated"] => gap(GapKind::Truncated),
        ["acknowledge"] => taken(Operation::AcknowledgeGap),
        ["serve"] => taken(Operation::Enforce),
        ["serve", "--observe"] => taken(Operation::Observe),
        ["ops", verb, ref fields @ ..] => taken(operation(verb, fields)),
        ["sweep", ref words @ ..] => Entry::Sweep(sweep(words, time).into()),
        ["engine", version] => Entry::EngineVersion(version.parse().unwrap()),
        ["rules", ref settings @ ..] => {
            let value = |name, text| typed(text, if name == "required_terms" { Shape::List } else { Shape::Text });
            let pairs = settings.iter().map(|setting| setting.split_once('=').unwrap());
            Entry::Rules(serde_json::from_value(pairs.map(|(name, text)| (name, value(name, text))).collect()).unwrap())
        }
        ["outcome", run_id, grant_id, kind] => {
            let holder = Holder::Grant { run_id: run_id.into(), grant_id: grant_id.into() };
            Entry::Outcome(
                Credential { holder, provider: "db".into(), credential_ref: grant_id.into() }.into(),
                outcome(kind),
            )
        }
        ref words => {
            let roles = if words.contains(&"from=broker") { &[Role::Broker] } else { Role::VARIANTS };
            let mut entries = Vec::new();
            for decoded in decode(event(line, time).to_string().as_bytes(), roles) {
                entries.push(match decoded {
                    Decoded::Event { event, .. } => Ok(Entry::Event(event)),
                    other => Err(other),
                });
            }
            return entries;
        }
    };
    vec![Ok(entry)]
}
