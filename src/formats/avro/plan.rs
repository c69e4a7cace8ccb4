//! A writer's schema, reduced to what reading its bytes takes.
//!
//! `apache-avro` parses schemas, but its readers copy every name and value, which costs several times a JSON event.

use apache_avro::Schema;
use apache_avro::schema::{InnerDecimalSchema, Name, RecordField, ResolvedSchema, UuidSchema};
use foldhash::HashMap;

use crate::model::Field;

pub type NodeId = usize;

pub struct Plan {
    pub(super) nodes: Vec<Node>,
    pub(super) root: NodeId,
}

pub enum Node {
    Null,
    Boolean,
    Long,
    Float,
    Double,
    String,
    /// Here and below, the size of a `fixed`.
    Bytes(Option<usize>),
    Uuid(Option<usize>),
    Decimal {
        size: Option<usize>,
        scale: usize,
    },
    /// Turns its count into microseconds since 1970.
    Time(fn(i64) -> i64),
    Enum(Vec<String>),
    Array(NodeId),
    Map(NodeId),
    Union(Vec<NodeId>),
    Record(Vec<Member>),
}

pub struct Member {
    pub name: String,
    /// The native field that it is, by its name or one of its aliases.
    pub field: Option<Field>,
    pub node: NodeId,
}

impl Plan {
    /// Each reference comes after those that it refers to.
    pub fn parse(schema: &str, references: &[String]) -> Result<Self, apache_avro::Error> {
        let (root, references) = Schema::parse_str_with_list(schema, references)?;
        Self::new(&root, &references)
    }

    pub fn new(root: &Schema, references: &[Schema]) -> Result<Self, apache_avro::Error> {
        let resolved = ResolvedSchema::new_with_schemata(references.iter().chain([root]).collect())?;
        let mut builder = Builder { resolved: &resolved, named: HashMap::default(), nodes: Vec::new() };
        Ok(Self { root: builder.add(root), nodes: builder.nodes })
    }
}

struct Builder<'s> {
    resolved: &'s ResolvedSchema<'s>,
    named: HashMap<&'s Name, NodeId>,
    nodes: Vec<Node>,
}

impl<'s> Builder<'s> {
    fn add(&mut self, schema: &'s Schema) -> NodeId {
        if let Some(known) = schema.name().and_then(|name| self.named.get(name)) {
            return *known;
        }
        // Its place is taken first, since a record may hold itself.
        let id = self.nodes.len();
        self.nodes.push(Node::Null);
        self.named.extend(schema.name().map(|name| (name, id)));
        self.nodes[id] = self.node(schema);
        id
    }

    fn node(&mut self, schema: &'s Schema) -> Node {
        match schema {
            // The parser gives every name in full, and resolving has found each of them.
            Schema::Ref { name } => self.resolved.get_names().get(name).map_or(Node::Null, |named| self.node(named)),
            Schema::Null => Node::Null,
            Schema::Boolean => Node::Boolean,
            Schema::Int | Schema::Long | Schema::TimeMillis | Schema::TimeMicros => Node::Long,
            Schema::Float => Node::Float,
            Schema::Double => Node::Double,
            Schema::String | Schema::Uuid(UuidSchema::String) => Node::String,
            Schema::Bytes | Schema::BigDecimal => Node::Bytes(None),
            Schema::Fixed(fixed) | Schema::Duration(fixed) => Node::Bytes(Some(fixed.size)),
            Schema::Uuid(UuidSchema::Bytes) => Node::Uuid(None),
            Schema::Uuid(UuidSchema::Fixed(fixed)) => Node::Uuid(Some(fixed.size)),
            Schema::Decimal(decimal) => match &decimal.inner {
                InnerDecimalSchema::Bytes => Node::Decimal { size: None, scale: decimal.scale },
                InnerDecimalSchema::Fixed(fixed) => Node::Decimal { size: Some(fixed.size), scale: decimal.scale },
            },
            Schema::Date => Node::Time(|days| days.saturating_mul(86_400_000_000)),
            Schema::TimestampMillis | Schema::LocalTimestampMillis => Node::Time(|millis| millis.saturating_mul(1000)),
            Schema::TimestampMicros | Schema::LocalTimestampMicros => Node::Time(|micros| micros),
            Schema::TimestampNanos | Schema::LocalTimestampNanos => Node::Time(|nanos| nanos / 1000),
            Schema::Enum(choice) => Node::Enum(choice.symbols.clone()),
            Schema::Array(array) => Node::Array(self.add(&array.items)),
            Schema::Map(map) => Node::Map(self.add(&map.types)),
            Schema::Union(union) => Node::Union(union.variants().iter().map(|branch| self.add(branch)).collect()),
            Schema::Record(record) => Node::Record(record.fields.iter().map(|field| self.member(field)).collect()),
        }
    }

    fn member(&mut self, of: &'s RecordField) -> Member {
        let field = [&of.name].into_iter().chain(&of.aliases).find_map(|name| name.parse().ok());
        Member { name: of.name.clone(), field, node: self.add(&of.schema) }
    }
}
