//! What only a row can tell a plan. Each answer has a plan of its own from there on.

use std::borrow::Cow;

use serde_json::Value as Document;

use super::condition::Condition;
use super::datum::Datum;
use super::expansion;
use super::node::{Dependencies, Inputs, Node};
use crate::config::Expansion;
use crate::format::connect::Schema;
use crate::format::error::EncodeError;
use crate::format::value::Scratch;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Question {
    Expression(Condition),
    IsNull(Node),
    IsBlank(Node),
    /// Its text, which is empty for null. With whether a plan can go on without any.
    Text(Node, bool),
    /// The schema of the JSON in it, under this name.
    Payload(Node, String, Expansion),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Answer {
    /// Empty for no. It tells the answers to one question apart.
    pub text: String,
    pub schema: Option<Schema>,
}

impl Answer {
    pub(super) fn is_yes(&self) -> bool {
        !self.text.is_empty()
    }
}

impl Question {
    /// The answer's text, and a payload that has a schema.
    #[inline]
    #[expect(clippy::type_complexity, reason = "only a new answer is worth keeping as one")]
    pub(super) fn ask<'a>(
        &'a self,
        inputs: &Inputs<'a>,
        scratch: &mut Scratch,
    ) -> Result<(Cow<'a, str>, Option<(Document, Schema)>), EncodeError> {
        let word = |is_yes| Cow::Borrowed(if is_yes { "y" } else { "" });
        let text = match self {
            Self::Expression(condition) => condition.answer(inputs, scratch)?.into(),
            Self::IsNull(node) => word(node.is_null_in(inputs, scratch)?),
            Self::IsBlank(node) => word(match node.get(inputs, scratch)? {
                Datum::Text(text) => text.bytes().all(|byte| byte <= b' '),
                other => other == Datum::Null,
            }),
            Self::Text(node, _) => node.get(inputs, scratch)?.into_text(&node.schema),
            Self::Payload(node, name, settings) => {
                let Datum::Text(text) = node.get(inputs, scratch)? else {
                    return Ok((word(false), None));
                };
                let (expanded, mut fingerprint) =
                    (expansion::expand(&text, name, *settings), String::new());
                expanded
                    .iter()
                    .for_each(|it| expansion::write_fingerprint(&it.1, &mut fingerprint));
                return Ok((fingerprint.into(), expanded));
            }
        };
        Ok((text, None))
    }

    /// One of each kind that leads to a plan of another form.
    pub(super) fn samples(&self) -> Vec<Answer> {
        let texts: &[&str] = match self {
            Self::Payload(..) => &[""],
            Self::Text(_, false) => &["1"],
            Self::Expression(condition) if condition.names_topic => &["", "1"],
            Self::Text(_, true) => &["", "1"],
            Self::Expression(_) | Self::IsNull(_) | Self::IsBlank(_) => &["", "y"],
        };
        texts.iter().map(|&text| Answer { text: text.into(), schema: None }).collect()
    }

    pub(super) fn add_dependencies(&self, found: &mut Dependencies) {
        match self {
            Self::Expression(it) => it.inputs.iter().for_each(|node| node.add_dependencies(found)),
            Self::IsNull(node)
            | Self::IsBlank(node)
            | Self::Text(node, _)
            | Self::Payload(node, ..) => {
                node.add_dependencies(found);
            }
        }
    }
}
