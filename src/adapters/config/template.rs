//! Text with `{{ expressions }}`, and JSON whose strings are such texts.

use std::{collections::BTreeSet, sync::LazyLock};

use minijinja::{Environment, Expression, UndefinedBehavior, Value, value::ValueKind};
use serde_json::Value as Json;

use super::{Place, scope::to_json};

/// What a caller chooses, as opposed to the operator.
const FROM_CALLER: [&str; 3] = ["params", "command_id", "correlation_id"];

/// The compiler recurses along a chain like `a.b.c`, so a long one would overflow the stack.
const EXPRESSION_BYTES: usize = 500;

/// For what we send. A missing param is an error, and not "off".
static STRICT: LazyLock<Environment> = LazyLock::new(|| environment(UndefinedBehavior::Strict));
/// For what we hear, where a missing key only means no news.
static TOLERANT: LazyLock<Environment> = LazyLock::new(|| environment(UndefinedBehavior::Chainable));

fn environment(undefined: UndefinedBehavior) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(undefined);
    // Its errors would show the variables, and some are secret.
    environment.set_debug(false);
    environment
}

pub struct Template {
    parts: Vec<Part>,
    /// The variables that it uses, each as a path like `params.on`.
    pub(super) uses: BTreeSet<String>,
}

enum Part {
    Literal(String),
    Slot(Box<Slot>),
}

struct Slot {
    source: String,
    expression: Expression<'static, 'static>,
    from_caller: bool,
}

impl Slot {
    fn evaluate(&self, scope: &Value) -> Result<Value, String> {
        match self.expression.eval(scope.clone()) {
            Ok(value) if !value.is_undefined() => Ok(value),
            Ok(_) => Err(self.problem("has no value")),
            Err(error) => Err(self.problem(&format!("has no value ({})", error.kind()))),
        }
    }

    fn problem(&self, problem: &str) -> String {
        format!("{{{{ {} }}}} {problem}", self.source)
    }
}

impl Template {
    pub(super) fn compile(text: &str, strict: bool) -> Result<Self, String> {
        let environment: &'static Environment = if strict { &STRICT } else { &TOLERANT };
        let (mut template, mut rest) = (Self { parts: Vec::new(), uses: BTreeSet::new() }, text);
        while let Some((literal, inside)) = rest.split_once("{{") {
            template.push_literal(literal)?;
            // An expression can hold braces of its own, so take the first end that makes it whole.
            let mut ends = (0..inside.len().min(EXPRESSION_BYTES + 1))
                .filter(|end| inside.as_bytes()[*end..].starts_with(b"}}"));
            let mut problem = format!("a {{{{ has no }}}} within {EXPRESSION_BYTES} bytes");
            let found =
                ends.find_map(|end| match environment.compile_expression_owned(inside[..end].to_owned()) {
                    Ok(expression) => Some((end, expression)),
                    Err(error) => {
                        problem = error.detail().map_or_else(|| error.kind().to_string(), Into::into);
                        None
                    }
                });
            let (end, expression) = found.ok_or(problem)?;
            let from_caller =
                expression.undeclared_variables(false).iter().any(|it| FROM_CALLER.contains(&it.as_str()));
            template.uses.extend(expression.undeclared_variables(true));
            let source = inside[..end].trim().into();
            template.parts.push(Part::Slot(Box::new(Slot { source, expression, from_caller })));
            rest = &inside[end + 2..];
        }
        template.push_literal(rest).map(|()| template)
    }

    fn push_literal(&mut self, text: &str) -> Result<(), String> {
        if text.contains("{%") {
            return Err("{% statements %} are not supported, only {{ expressions }}".into());
        }
        self.parts.extend((!text.is_empty()).then(|| Part::Literal(text.into())));
        Ok(())
    }

    pub fn render(&self, scope: &Value, place: Place) -> Result<String, String> {
        let mut rendered = String::new();
        for part in &self.parts {
            match part {
                Part::Literal(text) => rendered.push_str(text),
                Part::Slot(slot) => {
                    let text = as_text(&slot.evaluate(scope)?)
                        .ok_or_else(|| slot.problem("is not text, a number or a boolean"))?;
                    if slot.from_caller {
                        place
                            .confine(&text, &rendered, self.parts.len() == 1)
                            .map_err(|it| slot.problem(it))?;
                    }
                    place.insert(&text, &mut rendered);
                }
            }
        }
        place.check(&rendered).map(|()| rendered)
    }

    /// A lone expression keeps its type.
    fn value(&self, scope: &Value) -> Result<Value, String> {
        match &self.parts[..] {
            [Part::Slot(slot)] => slot.evaluate(scope),
            _ => self.render(scope, Place::Text).map(Value::from),
        }
    }
}

pub(super) fn as_text(value: &Value) -> Option<String> {
    match value.kind() {
        ValueKind::String => value.as_str().map(Into::into),
        ValueKind::Bool | ValueKind::Number => Some(to_json(value).to_string()),
        _ => None,
    }
}

/// JSON is built as values and written out afterwards, so no param can add to its structure.
pub enum Shape {
    Constant(Value),
    Template(Template),
    List(Vec<Shape>),
    Table(Vec<(String, Shape)>),
}

impl Shape {
    /// An error if a value is missing. A key whose value is `none` is left out.
    pub fn build(&self, scope: &Value) -> Result<Json, String> {
        match self {
            Self::Constant(value) => Ok(to_json(value)),
            Self::Template(template) => template.value(scope).map(|value| to_json(&value)),
            Self::List(items) => items.iter().map(|item| item.build(scope)).collect(),
            Self::Table(fields) => {
                (fields.iter().map(|(key, field)| Ok((key.as_str(), field.build(scope)?))))
                    .filter(|field| !matches!(field, Ok((_, Json::Null))))
                    .collect()
            }
        }
    }

    /// Leaves out whatever is missing.
    pub fn find_value(&self, scope: &Value) -> Option<Value> {
        match self {
            Self::Constant(value) => Some(value.clone()),
            Self::Template(template) => template.value(scope).ok().filter(|value| !value.is_none()),
            Self::List(items) => {
                Some(items.iter().filter_map(|it| it.find_value(scope)).collect::<Vec<_>>().into())
            }
            Self::Table(fields) => Some(Value::from_pairs(
                fields.iter().filter_map(|(key, it)| Some((key.as_str(), it.find_value(scope)?))),
            )),
        }
    }

    pub fn find(&self, scope: &Value) -> Option<Json> {
        self.find_value(scope).map(|value| to_json(&value))
    }

    pub fn find_text(&self, scope: &Value) -> Option<String> {
        self.find_value(scope).map(|value| as_text(&value).unwrap_or_else(|| to_json(&value).to_string()))
    }

    pub fn holds(&self, scope: &Value) -> bool {
        self.find_value(scope).is_some_and(|value| value.is_true())
    }

    pub(super) fn constant(&self) -> Option<&Value> {
        if let Self::Constant(value) = self { Some(value) } else { None }
    }
}
