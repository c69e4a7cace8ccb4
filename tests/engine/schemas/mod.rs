//! The files under `schemas/` agree with the code. `UPDATE_SCHEMAS=1` rewrites them.

mod agreement;
mod events;
mod outputs;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

const DIALECT: &str = "https://json-schema.org/draft/2020-12/schema";

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("schemas")
}

/// `run.access_ended` becomes `RunAccessEnded`.
fn record_name(wire_name: &str) -> String {
    wire_name.split(['.', '_']).map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

/// JSON for people to read: what names a thing comes first, and what fits on a line stays on one.
fn layout(value: &Value, depth: usize) -> String {
    const LEADING: [&str; 8] = ["$schema", "title", "description", "namespace", "name", "doc", "type", "if"];
    let rank = |key: &str| LEADING.iter().position(|first| *first == key).unwrap_or(99 + usize::from(key == "$defs"));
    let (open, close, parts): (_, _, Vec<String>) = match value {
        Value::Array(items) => ('[', ']', items.iter().map(|item| layout(item, depth + 1)).collect()),
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(key, _)| rank(key));
            ('{', '}', members.iter().map(|(key, member)| format!("{key:?}: {}", layout(member, depth + 1))).collect())
        }
        scalar => return scalar.to_string(),
    };
    let (line, indent) = (parts.join(", "), "  ".repeat(depth));
    if line.len() + indent.len() <= 100 {
        format!("{open}{line}{close}")
    } else {
        format!("{open}\n{indent}  {}\n{indent}{close}", parts.join(&format!(",\n{indent}  ")))
    }
}

fn published() -> BTreeMap<String, Value> {
    let mut files = BTreeMap::new();
    for group in ["events", "commands", "audit"] {
        for file in fs::read_dir(folder().join(group)).unwrap().map(Result::unwrap) {
            let content = serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
            files.insert(format!("{group}/{}", file.file_name().display()), content);
        }
    }
    files
}

#[test]
fn the_published_schemas_are_those_of_the_code() {
    let generated: BTreeMap<String, Value> = events::generate().into_iter().chain(outputs::generate()).collect();
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        for (name, schema) in &generated {
            let path = folder().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, layout(schema, 0) + "\n").unwrap();
        }
    }
    let published = published();
    assert!(published.keys().eq(generated.keys()), "files are missing or left over: {:?}", published.keys());
    for (name, schema) in &generated {
        assert!(published[name] == *schema, "schemas/{name} is out of date; run this test with UPDATE_SCHEMAS=1");
    }
}
