//! Reads a mapping file, and finds the mistakes that can be found without a record.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jmespath::ast::Ast;
use serde::Deserialize;

use crate::config::{from_toml, parse_toml};
use crate::model::{EventType, Field};

const ROOTS: [&str; 4] = ["data", "ce", "headers", "item"];
const ATTRIBUTES: [Field; 4] = [Field::id, Field::source, Field::time, Field::recordedtime];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MappingFile {
    each: Option<Expression>,
    kind: Option<Expression>,
    #[serde(default)]
    fields: BTreeMap<String, Expression>,
    rules: Vec<RuleTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleTable {
    #[serde(default)]
    on: Vec<String>,
    when: Option<Expression>,
    each: Option<Expression>,
    r#type: Option<EventType>,
    #[serde(default)]
    fields: BTreeMap<String, Expression>,
    ignore: Option<String>,
    finding: Option<String>,
    #[serde(default)]
    r#continue: bool,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Expression(pub jmespath::Expression<'static>);

pub struct Mapping {
    pub(super) each: Option<Expression>,
    pub(super) kind: Option<Expression>,
    pub(super) rules: Vec<Rule>,
}

pub struct Rule {
    pub on: Vec<String>,
    pub when: Option<Expression>,
    pub each: Option<Expression>,
    pub action: Action,
    pub continues: bool,
}

pub enum Action {
    Emit(EventType, Vec<(Field, Expression)>),
    Ignore(String),
    Finding(String),
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let expression = jmespath::compile(&text)
            .map_err(|error| format!("not JMESPath, at column {}: {}", error.column + 1, error.reason))?;
        check(expression.as_ast(), true)?;
        Ok(Self(expression))
    }
}

/// A name that nothing has is quietly null in JMESPath, which would turn a forgotten quote into a missing field.
fn check(ast: &Ast, at_root: bool) -> Result<(), String> {
    match ast {
        Ast::Field { name, .. } if at_root && !ROOTS.contains(&name.as_str()) => {
            Err(format!("a path starts with one of {}; for a constant, write \"'{name}'\"", ROOTS.join(", ")))
        }
        Ast::Function { name, .. } if jmespath::DEFAULT_RUNTIME.get_function(name).is_none() => {
            Err(format!("JMESPath has no function {name}"))
        }
        Ast::Function { args: parts, .. } | Ast::MultiList { elements: parts, .. } => {
            parts.iter().try_for_each(|part| check(part, at_root))
        }
        Ast::Subexpr { lhs, rhs, .. } | Ast::Projection { lhs, rhs, .. } => check(lhs, at_root).and(check(rhs, false)),
        Ast::Or { lhs, rhs, .. } | Ast::And { lhs, rhs, .. } | Ast::Comparison { lhs, rhs, .. } => {
            check(lhs, at_root).and(check(rhs, at_root))
        }
        Ast::Not { node, .. } | Ast::Flatten { node, .. } | Ast::ObjectValues { node, .. } => check(node, at_root),
        _ => Ok(()),
    }
}

fn fields_of(event_type: EventType) -> impl Iterator<Item = Field> {
    event_type.fields().iter().map(|spec| spec.field).chain(ATTRIBUTES)
}

impl Mapping {
    pub fn parse(text: &str) -> Result<Self> {
        let mut file: MappingFile = from_toml(parse_toml(text)?)?;
        ensure!(!file.rules.is_empty(), "it has no `[[rules]]`");
        let types: Vec<_> = file.rules.iter().filter_map(|rule| rule.r#type).collect();
        for name in file.fields.keys() {
            let is_used = types.iter().flat_map(|it| fields_of(*it)).any(|field| name.parse() == Ok(field));
            ensure!(is_used, "`fields.{name}`: none of the rules' types has this field");
        }
        let tables = std::mem::take(&mut file.rules).into_iter().enumerate();
        let rules = tables.map(|(index, table)| file.rule(table).with_context(|| format!("`rules[{index}]`")));
        Ok(Self { rules: rules.collect::<Result<_>>()?, each: file.each, kind: file.kind })
    }
}

impl MappingFile {
    fn rule(&self, table: RuleTable) -> Result<Rule> {
        ensure!(table.on.is_empty() || self.kind.is_some(), "`on` needs a `kind` at the top of the file");
        let action = match (table.r#type, table.ignore, table.finding) {
            (Some(event_type), None, None) => Action::Emit(event_type, self.fields(event_type, table.fields)?),
            (None, Some(why), None) if table.fields.is_empty() => Action::Ignore(why),
            (None, None, Some(detail)) if table.fields.is_empty() => Action::Finding(detail),
            _ => bail!("set one of `type` (with any `fields`), `ignore` and `finding`"),
        };
        Ok(Rule { on: table.on, when: table.when, each: table.each, action, continues: table.r#continue })
    }

    /// The rule's own, and those of the file's that its type has.
    fn fields(&self, event_type: EventType, mut own: BTreeMap<String, Expression>) -> Result<Vec<(Field, Expression)>> {
        let mut expression = |name: &str| own.remove(name).or_else(|| self.fields.get(name).cloned());
        let fields: Vec<_> =
            fields_of(event_type).filter_map(|field| Some((field, expression(field.into())?))).collect();
        if let Some(name) = own.keys().next() {
            let known: Vec<&str> = fields_of(event_type).map(Into::into).collect();
            bail!("{event_type} has no field `{name}`, only {}", known.join(", "));
        }
        let mut required = event_type.fields().iter().filter(|spec| spec.required);
        match required.find(|spec| fields.iter().all(|(field, _)| *field != spec.field)) {
            Some(spec) => Err(anyhow!("{event_type} needs `fields.{}`", spec.field)),
            None => Ok(fields),
        }
    }
}
