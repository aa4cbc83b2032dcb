//! An expression about a record, in the language of the file's templates.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use minijinja::machinery::{Token, tokenize};
use minijinja::{Environment, Error, ErrorKind, Expression, UndefinedBehavior, Value};

use super::template_bounds;
use crate::model::Fault;

const LONGEST: usize = 4096;
const STACK_PER_BYTE: usize = 4 << 10;
/// For one row. Text is charged by its length, and a column may be large.
const FUEL: u64 = 1 << 27;
const VARIABLES: [&str; 5] = ["row", "key", "value", "topic", "header"];

static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    // `value.before.id` is nothing in an insert.
    engine.set_undefined_behavior(UndefinedBehavior::Chainable);
    engine.set_fuel(Some(FUEL));
    template_bounds::restrict(&mut engine);
    engine
});

#[derive(Clone, derive_more::Debug)]
#[debug("{text:?}")]
pub(crate) struct RowExpression {
    text: String,
    compiled: Arc<Expression<'static, 'static>>,
    /// What it looks at.
    pub paths: Vec<Path>,
    /// Those of them that it compares with a literal.
    pub comparisons: Vec<(Path, Literal)>,
}

/// The names that lead to a value: `row`, `status`.
type Path = Vec<String>;

/// The engine puts every number before every text, and calls none equal to one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Literal {
    Number,
    Text,
}

impl RowExpression {
    /// The error says what to write instead.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("write {LONGEST} bytes at most"));
        }
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().stack_size((256 + text.len()) * STACK_PER_BYTE);
            let thread = thread.spawn_scoped(scope, || Self::compile(text));
            let outcome = thread.map_err(|error| Fault::no_thread(error).what)?.join();
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn compile(text: &str) -> Result<Self, String> {
        let compiled = ENGINE.compile_expression_owned(text.to_owned()).map_err(|error| {
            let why = error.detail().unwrap_or("it cannot be read");
            format!("write an expression such as row.status == 'open' and row.total > 100: {why}")
        })?;
        let template = format!("{{{{ {text} }}}}");
        template_bounds::fuel_for(&template)
            .map_err(|(what, fix)| format!("it {what}, so {fix}"))?;
        let tokens = tokenize(&template, false, Default::default()).map_while(Result::ok);
        let tokens = Vec::from_iter(tokens.map(|(token, _)| token));
        refuse_unknown_words(&tokens)?;
        let unknown = compiled.undeclared_variables(false).into_iter();
        if let Some(name) = unknown.filter(|name| !VARIABLES.contains(&name.as_str())).min() {
            return Err(format!(
                "`{name}` is not known. Write row.{name} for a column, '{name}' for text, and none for NULL"
            ));
        }
        let found = paths_in(&tokens)?;
        let comparisons = found.iter().flat_map(|(path, span)| {
            let literals = compared_with(&tokens[..span.start], &tokens[span.end..]);
            literals.into_iter().map(|it| (path.clone(), it))
        });
        let comparisons = comparisons.collect();
        let paths = Vec::from_iter(BTreeSet::from_iter(found.into_iter().map(|(path, _)| path)));
        Ok(Self { text: text.into(), compiled: compiled.into(), paths, comparisons })
    }

    pub(crate) fn evaluate(&self, variables: Value) -> Result<Value, Error> {
        self.compiled.eval(variables)
    }
}

/// Each variable with the names that follow it, after a dot or as text in brackets, and the
/// tokens that spell them.
fn paths_in(tokens: &[Token]) -> Result<Vec<(Path, Range<usize>)>, String> {
    let mut paths = Vec::new();
    for at in 1..tokens.len() {
        let (mut path, mut rest) = match &tokens[at - 1..] {
            [Token::Dot | Token::Pipe, ..] => continue,
            [_, Token::Ident(name), rest @ ..] if VARIABLES.contains(name) => {
                (vec![name.to_string()], rest)
            }
            _ => continue,
        };
        loop {
            let name;
            (name, rest) = match rest {
                [Token::Dot, Token::Ident(name), rest @ ..]
                | [Token::BracketOpen, Token::Str(name), Token::BracketClose, rest @ ..] => {
                    (name.to_string(), rest)
                }
                [Token::BracketOpen, Token::String(name), Token::BracketClose, rest @ ..] => {
                    (name.to_string(), rest)
                }
                _ => break,
            };
            path.push(name);
        }
        if path == ["row"] || path == ["header"] {
            return Err(format!(
                "follow `{0}` by a name, as in {0}.status or {0}['unit price']",
                path[0]
            ));
        }
        paths.push((path, at..tokens.len() - rest.len()));
    }
    Ok(paths)
}

/// The literals that a variable is compared with, where each is a whole side of its comparison.
fn compared_with(before: &[Token], after: &[Token]) -> Vec<Literal> {
    use Token::*;
    let compares = |it: &Token| matches!(it, Eq | Ne | Lt | Lte | Gt | Gte);
    let is_edge = |it: &Token| {
        matches!(it, VariableStart | VariableEnd | ParenOpen | ParenClose)
            || matches!(it, Ident("and" | "or" | "not" | "if" | "else"))
    };
    let others = match (before, after) {
        ([.., first], [sign, other, last, ..]) | ([.., first, other, sign], [last, ..])
            if compares(sign) && is_edge(first) && is_edge(last) =>
        {
            vec![other]
        }
        (
            [.., first],
            [Ident("in"), BracketOpen, list @ ..]
            | [Ident("not"), Ident("in"), BracketOpen, list @ ..],
        ) if is_edge(first) => {
            let members = list.as_chunks().0.iter();
            let mut is_open = true;
            let members = members.take_while(|[_, next]| {
                let is_whole = is_open && matches!(next, Comma | BracketClose);
                is_open = matches!(next, Comma);
                is_whole
            });
            members.map(|[member, _]| member).collect()
        }
        _ => Vec::new(),
    };
    let literal = |other: &Token| match other {
        Int(_) | Int128(_) | Float(_) => Some(Literal::Number),
        Str(_) | String(_) => Some(Literal::Text),
        _ => None,
    };
    others.into_iter().filter_map(literal).collect()
}

/// The engine would tell only when a row comes that far.
fn refuse_unknown_words(tokens: &[Token]) -> Result<(), String> {
    for at in 0..tokens.len() {
        let (trial, name) = match tokens[at..] {
            [Token::Pipe, Token::Ident(name), ..] => (format!("'' | {name}"), name),
            [Token::Ident("is"), Token::Ident("not"), Token::Ident(name), ..]
            | [Token::Ident("is"), Token::Ident(name), ..] => (format!("'' is {name}"), name),
            [Token::Dot, Token::Ident(name), Token::ParenOpen, ..] => {
                return Err(format!(
                    "there is no method `{name}`. Write as in row.name is startingwith('a'), or row.name | lower"
                ));
            }
            _ => continue,
        };
        let error = ENGINE.compile_expression(&trial).and_then(|it| it.eval(())).err();
        if error.is_some_and(|it| {
            matches!(it.kind(), ErrorKind::UnknownFilter | ErrorKind::UnknownTest)
        }) {
            return Err(format!("there is no filter or test `{name}`"));
        }
    }
    Ok(())
}

impl PartialEq for RowExpression {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}
