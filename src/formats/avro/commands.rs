//! Commands in Avro, each type with its own schema.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;

use super::registry::Registry;
use super::schemas::{SCHEMA_HEADER, SchemaKey};
use crate::config::{AvroSettings, Framing};
use crate::formats::{Input, header};
use crate::model::Command;

macro_rules! command_schemas {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../schemas/commands/", $name, ".avsc")))),*] };
}

const TEXTS: [(&str, &str); 4] =
    command_schemas!("credential.revoke", "run.reauthorization_required", "run.access_ended", "access.decided");

static SCHEMAS: LazyLock<[Schema; 4]> =
    LazyLock::new(|| TEXTS.map(|(_, text)| Schema::parse_str(text).expect("the published schemas are valid")));

pub struct AvroCommands {
    framing: Framing,
    kinds: Vec<Kind>,
}

struct Kind {
    command_type: &'static str,
    schema: &'static Schema,
    writer: GenericDatumWriter<'static>,
    key: Vec<u8>,
}

impl AvroCommands {
    /// `None` if commands are JSON. It registers the schemas as `TOPIC-RECORD`, for as long as that takes.
    pub fn new(settings: &AvroSettings, topic: &str) -> Result<Option<Self>> {
        let Some(framing) = settings.commands else { return Ok(None) };
        let registry = Registry::new(settings)?;
        let mut kinds = Vec::new();
        for ((command_type, text), schema) in TEXTS.into_iter().zip(&*SCHEMAS) {
            let key = match (framing, &registry) {
                (Framing::SingleObject, _) => SchemaKey::of(schema),
                (_, registry) => {
                    let registry = registry.as_ref().context("`avro.commands` needs `avro.registry_url`")?;
                    let subject = format!("{topic}-{}", schema.name().expect("it is a record"));
                    let registered = registry.register(&subject, text);
                    let guid = registered.guid.filter(|_| framing == Framing::ConfluentHeader);
                    guid.and_then(|guid| guid.parse().ok()).map_or(SchemaKey::Id(registered.id), SchemaKey::Guid)
                }
            };
            let writer = GenericDatumWriter::builder(schema).validate(false).build()?;
            kinds.push(Kind { command_type, schema, writer, key: key.to_bytes() });
        }
        Ok(Some(Self { framing, kinds }))
    }

    /// Appends the record's value, and returns its header if it needs one.
    pub fn write(&self, command: &Command<'_>, to: &mut Vec<u8>) -> Option<(&'static str, &[u8])> {
        let kind = self.kinds.iter().find(|kind| kind.command_type == command.command_type());
        let Kind { schema, writer, key, .. } = kind.expect("every command has a schema");
        let in_header = self.framing == Framing::ConfluentHeader;
        if !in_header {
            to.extend_from_slice(key);
        }
        let mut json = Vec::new();
        command.write_json(&mut json);
        let json: serde_json::Value = serde_json::from_slice(&json).expect("it was just written");
        let value = Value::try_from(json).and_then(|value| value.resolve(schema));
        value.and_then(|value| writer.write_value_ref(to, &value)).expect("every command fits its schema");
        in_header.then_some((SCHEMA_HEADER, key))
    }
}

/// A record of the command topic without its Avro framing, if it has any.
pub fn unframed<'a>(input: Input<'a>) -> Option<&'a [u8]> {
    match header(input.headers, SCHEMA_HEADER) {
        Some(_) => Some(input.value),
        None => SchemaKey::split(input.value).map(|(_, datum)| datum),
    }
}

/// The `id` and `time` of an unframed command. Every command's schema starts with the same six strings.
pub fn id_and_time(mut datum: &[u8]) -> Option<(String, String)> {
    let reader = GenericDatumReader::builder(&Schema::String).build().ok()?;
    let [_, id, _, _, _, time] = std::array::from_fn(|_| match reader.read_value(&mut datum) {
        Ok(Value::String(text)) => Some(text),
        _ => None,
    });
    id.zip(time)
}
