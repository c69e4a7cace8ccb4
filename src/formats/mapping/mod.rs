//! Mapping files: rules that turn any JSON or Avro record into native events, with JMESPath for the paths.

mod rules;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jmespath::{Context, Rcvar, Variable};

pub use self::rules::Mapping;
use self::rules::{Action, Expression, Rule};
use super::draft::{Draft, Raw};
use super::{Decoded, Finish, each_object, native, not_json};
use crate::model::{Field, Finding, FindingKind};

/// Every field refuses it, so an expression that fails costs what an unreadable value does.
const UNREADABLE: &str = "{}";

type Members = BTreeMap<String, Rcvar>;

/// What expressions see: `data`, `ce`, `headers` and `item`.
#[derive(Clone)]
struct Scope(Rcvar);

impl Mapping {
    pub fn decode(&self, record: &str, headers: &[(&str, &[u8])], finish: &mut Finish) {
        let read = |record: &str, finish: &mut Finish| match Scope::new(record, headers) {
            Ok(scope) => scope.each(&self.each, finish, |scope, finish| self.apply(scope, finish)),
            Err(error) => finish(Err(not_json(&error, "JSON"))),
        };
        if native::is_binary_mode(headers) { read(record, finish) } else { each_object(record, finish, read) }
    }

    fn apply(&self, scope: &Scope, finish: &mut Finish) -> Result<(), String> {
        let kind = match self.kind.as_ref().map(|kind| scope.find(kind)).transpose()?.as_deref() {
            None => String::new(),
            Some(Variable::String(kind)) => kind.clone(),
            Some(kind @ (Variable::Number(_) | Variable::Bool(_))) => kind.to_string(),
            Some(_) => return Err("not a record of this format: the mapping's `kind` finds no name in it".into()),
        };
        let mut is_matched = false;
        for rule in self.rules.iter().filter(|rule| rule.is_on(&kind)) {
            if rule.when.as_ref().map_or(Ok(true), |when| scope.find(when).map(|it| it.is_truthy()))? {
                scope.each(&rule.each, finish, |scope, finish| {
                    rule.act(scope, finish);
                    Ok(())
                });
                is_matched = true;
                if !rule.continues {
                    break;
                }
            }
        }
        match is_matched {
            true => {}
            false if self.kind.is_none() || self.rules.iter().any(|rule| rule.is_on(&kind)) => {
                finish(Err(Decoded::ignored("no rule matches")));
            }
            false => finish(Ok(&mut Draft::of_unknown_type(&format!("<{kind}>")))),
        }
        Ok(())
    }
}

impl Rule {
    fn is_on(&self, kind: &str) -> bool {
        let fits = |entry: &String| entry.strip_suffix('*').map_or(entry == kind, |start| kind.starts_with(start));
        self.on.is_empty() || self.on.iter().any(fits)
    }

    fn act(&self, scope: &Scope, finish: &mut Finish) {
        match &self.action {
            Action::Ignore(why) => finish(Err(Decoded::Ignored(why.clone().into()))),
            Action::Finding(detail) => finish(Err(Decoded::from(Finding::new(FindingKind::UnclearChange, detail)))),
            Action::Emit(event_type, fields) => {
                let json = |found: Result<Rcvar, String>| found.map_or(UNREADABLE.into(), |it| it.to_string());
                let envelope = scope.0.get_field("ce");
                let attributes =
                    [Field::id, Field::source, Field::time].map(|it| (it, Ok(envelope.get_field(it.into()))));
                let found = attributes.into_iter().chain(fields.iter().map(|(field, it)| (*field, scope.find(it))));
                let values: Vec<_> = found.map(|(field, found)| (field, json(found))).collect();
                let mut draft = Draft::new();
                draft.set(Field::r#type, Raw::Text(event_type.into()));
                values.iter().for_each(|(field, json)| draft.set(*field, Raw::Json(json)));
                finish(Ok(&mut draft));
            }
        }
    }
}

impl Scope {
    fn new(record: &str, headers: &[(&str, &[u8])]) -> serde_json::Result<Self> {
        let value = |bytes| Rcvar::new(Variable::String(String::from_utf8_lossy(bytes).into()));
        let named: Members = headers.iter().map(|(name, bytes)| (name.to_ascii_lowercase(), value(bytes))).collect();
        let parsed = serde_json::from_str::<Variable>(record).map(Rcvar::new);
        let (attributes, data) = if native::is_binary_mode(headers) {
            let attributes = named.iter().filter_map(|(name, it)| Some((name.strip_prefix("ce_")?.into(), it.clone())));
            // The attributes alone may be enough to end a run.
            (Variable::Object(attributes.collect()).into(), parsed.unwrap_or_else(|_| Variable::Null.into()))
        } else {
            match parsed? {
                event if event.get_field("specversion").is_string() => (event.clone(), data_of(&event)),
                other => (Variable::Null.into(), other),
            }
        };
        let members = [("ce", attributes), ("data", data), ("headers", Variable::Object(named).into())];
        Ok(Self(Variable::Object(members.map(|(name, value)| (name.into(), value)).into()).into()))
    }

    /// The error names the expression and types, and no value.
    fn find(&self, Expression(expression): &Expression) -> Result<Rcvar, String> {
        // `Expression::search` would copy the record for each field.
        let mut context = Context::new(expression.as_str(), &jmespath::DEFAULT_RUNTIME);
        jmespath::interpret(&self.0, expression.as_ast(), &mut context)
            .map_err(|error| format!("the mapping's `{expression}` failed: {}", error.reason))
    }

    /// Calls `read` with each item that the expression finds, or once if there is no expression.
    fn each(
        &self,
        items: &Option<Expression>,
        finish: &mut Finish,
        read: impl Fn(&Self, &mut Finish) -> Result<(), String>,
    ) {
        let found = items.as_ref().map(|items| self.find(items)).transpose();
        let scopes = match found {
            Ok(None) => vec![self.clone()],
            Ok(Some(items)) if !items.is_truthy() => return finish(Err(Decoded::ignored("`each` finds nothing"))),
            Ok(Some(items)) => {
                items.as_array().unwrap_or(&vec![items.clone()]).iter().map(|item| self.with(item)).collect()
            }
            Err(cause) => return finish(Err(Decoded::Rejected(cause))),
        };
        for scope in &scopes {
            read(scope, finish).unwrap_or_else(|cause| finish(Err(Decoded::Rejected(cause))));
        }
    }

    fn with(&self, item: &Rcvar) -> Self {
        let mut members = self.0.as_object().cloned().unwrap_or_default();
        members.insert("item".into(), item.clone());
        Self(Variable::Object(members).into())
    }
}

fn data_of(cloud_event: &Variable) -> Rcvar {
    let encoded = cloud_event.get_field("data_base64");
    let decoded =
        encoded.as_string().and_then(|it| serde_json::from_slice::<Variable>(&BASE64_STANDARD.decode(it).ok()?).ok());
    decoded.map_or_else(|| cloud_event.get_field("data"), Rcvar::new)
}
