//! An expression whose variables are bound to the parts of one kind of record.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use minijinja::value::{Object, Value};

use super::datum::{Datum, plain_decimal};
use super::node::{Inputs, Node, Origin};
use crate::config::{Literal, RowExpression};
use crate::format::column::ValueFormat;
use crate::format::connect::Type;
use crate::format::error::EncodeError;
use crate::format::value::Scratch;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Condition {
    step: String,
    expression: RowExpression,
    /// Whether it gives a topic's name, and not yes or no.
    pub names_topic: bool,
    pub inputs: Vec<Node>,
    names: Arc<Names>,
}

pub(super) enum Bound {
    /// The same for every row.
    Known(String),
    Open(Condition),
}

/// What each name stands for: an input by its number, or more names.
#[derive(Clone, Debug, Default, PartialEq)]
struct Names(Vec<(String, Result<usize, Arc<Names>>)>);

#[derive(Debug)]
struct Values {
    /// A plan has only the constants.
    all: Vec<Option<Value>>,
    lacked_one: AtomicBool,
}

#[derive(Debug)]
struct Variables(Arc<Names>, Arc<Values>);

impl Condition {
    /// `variables` has one field for each. The error says why a row could not be judged.
    pub(super) fn bind(
        step: String,
        (expression, names_topic): (&RowExpression, bool),
        variables: &Node,
    ) -> Result<Bound, String> {
        let (mut names, mut inputs, mut known, mut mistake) =
            (Names::default(), Vec::new(), Vec::new(), None);
        for path in &expression.paths {
            let absent = || (path[0] == "header").then(|| Node::null(Node::text("").schema));
            let node = variables.at(path).or_else(absent);
            if matches!(node, Some(Node { origin: Origin::Struct(_), .. })) {
                names.insert(path, None);
                continue;
            }
            let is_compared_with = |it| expression.comparisons.contains(&(path.clone(), it));
            let why = match &node {
                None => "the records do not have it",
                Some(node) if node.dependencies().has_hidden => "[columns] hides it",
                Some(node) if is_number(node) && is_compared_with(Literal::Text) => {
                    "compares it with text, but it is a number. Write a number as the records show it"
                }
                Some(node) if is_text(node) && is_compared_with(Literal::Number) => {
                    "compares it with a number, but it is text. Put the number in quotes, or add `| int`"
                }
                Some(_) => "",
            };
            if !why.is_empty() {
                mistake.get_or_insert(format!("it looks at {}, and {why}", path.join(".")));
            }
            names.insert(path, Some(inputs.len()));
            known.push(match &node {
                Some(Node { origin: Origin::Constant(datum), schema }) => {
                    Some(value_of(datum.clone(), schema))
                }
                _ => None,
            });
            inputs.push(node.unwrap_or_else(|| Node::text("")));
        }
        let expression = expression.clone();
        let condition = Self { step, expression, names_topic, inputs, names: names.into() };
        // `value.source.table != 'orders' or row.paid` needs no `paid` of other tables.
        let known = Arc::new(Values { all: known, lacked_one: false.into() });
        let outcome = condition.evaluate(&known);
        match mistake {
            _ if !known.lacked_one.load(Ordering::Relaxed) => outcome.map(Bound::Known),
            Some(mistake) => Err(mistake),
            None => Ok(Bound::Open(condition)),
        }
    }

    /// Empty for no, and for no topic.
    pub(super) fn answer(
        &self,
        inputs: &Inputs,
        scratch: &mut Scratch,
    ) -> Result<String, EncodeError> {
        let value = |node: &Node| {
            Ok(Some(match node.get(inputs, scratch)? {
                Datum::Text(digits) if is_number(node) => number(&digits),
                datum => value_of(datum, &node.schema),
            }))
        };
        let all = self.inputs.iter().map(value).collect::<Result<_, EncodeError>>()?;
        let outcome = self.evaluate(&Arc::new(Values { all, lacked_one: false.into() }));
        outcome.map_err(|why| EncodeError::Step { step: self.step.clone(), why })
    }

    /// The engine's own words might hold a value.
    fn evaluate(&self, values: &Arc<Values>) -> Result<String, String> {
        let variables = Variables(Arc::clone(&self.names), Arc::clone(values));
        match self.expression.evaluate(Value::from_object(variables)) {
            Ok(result) if !self.names_topic => {
                Ok(if result.is_true() { "y".into() } else { String::new() })
            }
            Ok(result) if result.is_none() || result.is_undefined() => Ok(String::new()),
            Ok(result) => {
                result.as_str().map(String::from).ok_or("it gives no text for the topic".into())
            }
            // As in SQL, a sum with NULL is no mistake.
            Err(_) if values.all.iter().flatten().any(Value::is_none) => Ok(String::new()),
            Err(error) => Err(format!("its expression fails: {}", error.kind())),
        }
    }
}

impl Names {
    /// Without an input, the path leads to a struct.
    fn insert(&mut self, path: &[String], input: Option<usize>) {
        let Some((name, rest)) = path.split_first() else { return };
        if self.0.iter().all(|(known, _)| known != name) {
            let meaning = input.filter(|_| rest.is_empty()).ok_or_else(Arc::default);
            self.0.push((name.clone(), meaning));
        }
        if let Some((_, Err(inner))) = self.0.iter_mut().find(|(known, _)| known == name) {
            Arc::make_mut(inner).insert(rest, input);
        }
    }
}

impl Object for Variables {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        let Self(names, values) = &**self;
        match &names.0.iter().find(|(name, _)| name == key)?.1 {
            Err(inner) => Some(Value::from_object(Self(Arc::clone(inner), Arc::clone(values)))),
            Ok(input) => {
                let value = values.all[*input].clone();
                value.or_else(|| {
                    values.lacked_one.store(true, Ordering::Relaxed);
                    None
                })
            }
        }
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }
}

/// A DECIMAL is one however the records spell it.
fn is_number(node: &Node) -> bool {
    use Type::{Double, Float, Int8, Int16, Int32, Int64};
    use ValueFormat::{Decimal, DecimalNumber, DecimalText};
    matches!(node.schema.kind, Int8 | Int16 | Int32 | Int64 | Float | Double)
        || matches!(&node.origin, Origin::Column(_, column)
            if matches!(column.format, Decimal { .. } | DecimalNumber { .. } | DecimalText { .. }))
}

fn is_text(node: &Node) -> bool {
    node.schema.kind == Type::String && !node.is_null() && !is_number(node)
}

/// One with a fraction becomes the double that its digits would be in the expression.
fn number(digits: &str) -> Value {
    match digits.parse::<i128>() {
        Ok(whole) => Value::from(whole),
        Err(_) => Value::from(digits.parse::<f64>().unwrap_or_default()),
    }
}

fn value_of(datum: Datum, schema: &crate::format::Schema) -> Value {
    match datum {
        Datum::Null => Value::from(()),
        Datum::Boolean(value) => value.into(),
        Datum::Integer(whole) => i64::try_from(whole).map_or_else(|_| whole.into(), Value::from),
        Datum::Float(value) => number(&value.to_string()),
        Datum::Double(value) => value.into(),
        Datum::Decimal(unscaled, scale) => number(&plain_decimal(unscaled, scale)),
        other => Value::from(&*other.into_text(schema)),
    }
}
