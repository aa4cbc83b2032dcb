//! Reads one step, and refuses the keys that its kind does not take.

use jiff::tz::{Offset, TimeZone};

use super::{Action, FieldType, Guard, Inserted, STEPS, Step, StepKind, TimeForm, header_name};
use crate::config::date_pattern::DatePattern;
use crate::config::expression::{Compiled, memory_for_regex};
use crate::config::pattern::Pattern;
use crate::config::reader::KeyReader;
use crate::config::row_expression::RowExpression;
use crate::config::{Flatten, Outbox, Rewrite, settings};
use crate::model::Fault;

/// The keys that any step may have.
const GUARDS: &str =
    "kind tables exclude_tables if_topic unless_topic if_header unless_header if_tombstone";

impl Step {
    pub(super) fn read(
        rule: &KeyReader,
        flatten: Option<&Flatten>,
        outbox: Option<&Outbox>,
    ) -> Result<Self, Fault> {
        let step = &StepReader(rule);
        let kind: StepKind = step.0.get(&setting("kind"))?;
        let is_its =
            |key: &str| GUARDS.split(' ').chain(kind.keys().split(' ')).any(|it| it == key);
        let mut keys = settings::in_section(STEPS).map(|it| it.key());
        if let Some(key) = keys.find(|key| !is_its(key) && step.has(key)) {
            let fix = match kind.keys() {
                "" => "remove it".to_owned(),
                keys => format!("remove it. This kind takes {}", keys.replace(' ', ", ")),
            };
            return Err(step.fault(key, &format!("is not for a step of the kind {kind}"), fix));
        }
        let lacks = |fix| step.fault("kind", &format!("is {kind}, and [{kind}] is off"), fix);
        let action = match kind {
            StepKind::Flatten => Action::Flatten(
                flatten.cloned().ok_or_else(|| lacks("add `enabled = true` under [flatten]"))?,
            ),
            StepKind::Outbox => Action::Outbox(Box::new(
                outbox.cloned().ok_or_else(|| lacks("set `tables` under [outbox]"))?,
            )),
            _ => step.action(kind)?,
        };
        let (guard, side) = (Guard::read(step)?, step.0.get(&setting("on"))?);
        Ok(Self { number: None, kind, guard, side, action })
    }
}

impl Guard {
    fn read(step: &StepReader) -> Result<Self, Fault> {
        let mut guard = Self {
            tables: step.0.restriction(&setting("tables"), Pattern::parse)?,
            excluded: step.0.list(&setting("exclude_tables"), Pattern::parse)?,
            tombstone: step.0.optional(&setting("if_tombstone"))?,
            ..Self::default()
        };
        for (word, must) in [("if", true), ("unless", false)] {
            let key = format!("{word}_topic");
            let regex = step.optional(&key)?.unwrap_or_default();
            step.0.reserve(&setting(&key), memory_for_regex(&regex))?;
            let regex = step.0.parsed(&setting(&key), |text| Compiled::whole(text, false))?;
            guard.topics.extend(regex.map(|regex| (regex, must)));
            guard.headers.extend(step.optional(&format!("{word}_header"))?.map(|it| (it, must)));
        }
        Ok(guard)
    }
}

impl StepKind {
    /// Those that it may have besides the guards.
    fn keys(self) -> &'static str {
        match self {
            Self::Filter => "where",
            Self::RouteByContent => "topic",
            Self::RouteByField => "field",
            Self::RouteByTime => "replacement format",
            Self::Route => "regex replacement",
            Self::Drop | Self::Flatten | Self::Outbox => "",
            Self::ExtractField => "on field path",
            Self::ValueToKey => "fields",
            Self::ReplaceFields => "on include exclude rename",
            Self::InsertField => "on field value from required",
            Self::MaskFields => "on fields value",
            Self::Cast => "on fields to",
            Self::ConvertTimestamp => "on field to format unit",
            Self::ConvertTimezone => "zone include exclude",
            Self::HoistField => "on field",
            Self::JoinFields => "on delimiter",
            Self::NameSchema => "on name version",
            Self::InsertHeader => "header value",
            Self::FieldsToHeaders => "on fields headers move",
            Self::HeadersToFields => "fields headers move",
            Self::DropHeaders => "headers",
            Self::ChangedFields => "changed_header unchanged_header",
            Self::Partition => "fields partitions hash",
        }
    }
}

fn setting(key: &str) -> String {
    format!("{STEPS}.{key}")
}

struct StepReader<'r>(&'r KeyReader<'r>);

impl StepReader<'_> {
    fn action(&self, kind: StepKind) -> Result<Action, Fault> {
        use StepKind as Kind;
        let pattern = || self.0.parsed(&setting("format"), DatePattern::parse);
        let moves = self.0.get(&setting("move"))?;
        Ok(match kind {
            Kind::Filter => Action::Filter(self.required("where", RowExpression::parse)?),
            Kind::RouteByContent => {
                Action::RouteByContent(self.required("topic", RowExpression::parse)?)
            }
            Kind::RouteByField => Action::RouteByField(self.text("field")?),
            Kind::RouteByTime => Action::RouteByTime {
                replacement: self
                    .optional("replacement")?
                    .unwrap_or("${topic}-${timestamp}".into()),
                pattern: pattern()?.unwrap_or_else(DatePattern::day),
            },
            Kind::Route => {
                Action::Route(Rewrite::read(self.0, [&setting("regex"), &setting("replacement")])?)
            }
            Kind::Drop | Kind::Flatten | Kind::Outbox => Action::Drop,
            Kind::ExtractField => Action::ExtractField(match self.one_of(["field", "path"])? {
                "field" => vec![self.text("field")?],
                _ => self.names("path")?,
            }),
            Kind::ValueToKey => Action::ValueToKey(self.names("fields")?),
            Kind::ReplaceFields => {
                self.any_of(&["include", "exclude", "rename"])?;
                let rename = self.0.list(&setting("rename"), renaming)?;
                Action::ReplaceFields {
                    include: self.list("include")?,
                    exclude: self.list("exclude")?,
                    rename,
                }
            }
            Kind::InsertField => Action::InsertField {
                field: self.text("field")?,
                value: match self.one_of(["value", "from"])? {
                    "value" => Inserted::Text(self.value()?.unwrap_or_default()),
                    _ => Inserted::Part(self.0.get(&setting("from"))?),
                },
                is_required: self.0.get(&setting("required"))?,
            },
            Kind::MaskFields => {
                Action::MaskFields { fields: self.names("fields")?, value: self.value()? }
            }
            Kind::Cast => Action::Cast { fields: self.list("fields")?, to: self.target(false)? },
            Kind::ConvertTimestamp => {
                let (to, unit) = (self.target(true)?, self.0.get(&setting("unit"))?);
                if to == FieldType::String {
                    self.any_of(&["format"])?;
                }
                let form = TimeForm { to, pattern: pattern()?, unit };
                Action::ConvertTimestamp { field: self.optional("field")?, form }
            }
            Kind::ConvertTimezone => Action::ConvertTimezone {
                zone: self.required("zone", time_zone)?,
                include: self.list("include")?,
                exclude: self.list("exclude")?,
            },
            Kind::HoistField => Action::HoistField(self.text("field")?),
            Kind::JoinFields => Action::JoinFields(self.0.text_or_empty(&setting("delimiter"))?),
            Kind::NameSchema => {
                self.any_of(&["name", "version"])?;
                let version = self.0.optional(&setting("version"))?;
                Action::NameSchema { name: self.optional("name")?, version }
            }
            Kind::InsertHeader => {
                self.any_of(&["value"])?;
                let header = self.required("header", header_name)?;
                Action::InsertHeader { header, value: self.value()?.unwrap_or_default() }
            }
            Kind::FieldsToHeaders => Action::FieldsToHeaders { pairs: self.pairs()?, moves },
            Kind::HeadersToFields => Action::HeadersToFields { pairs: self.pairs()?, moves },
            Kind::DropHeaders => Action::DropHeaders(self.names("headers")?),
            Kind::ChangedFields => {
                self.any_of(&["changed_header", "unchanged_header"])?;
                let header = |key| self.0.parsed(&setting(key), header_name);
                let (changed, unchanged) = (header("changed_header")?, header("unchanged_header")?);
                Action::ChangedFields { changed, unchanged }
            }
            Kind::Partition => Action::Partition {
                fields: self.names("fields")?,
                partitions: self.0.get(&setting("partitions"))?,
                hash: self.0.get(&setting("hash"))?,
            },
        })
    }

    fn has(&self, key: &str) -> bool {
        self.0.is_written(&setting(key))
    }

    fn fault(&self, key: &str, what: &str, fix: impl Into<String>) -> Fault {
        self.0.fault(&setting(key), what, fix)
    }

    fn text(&self, key: &str) -> Result<String, Fault> {
        self.0.get(&setting(key))
    }

    fn optional(&self, key: &str) -> Result<Option<String>, Fault> {
        self.0.optional(&setting(key))
    }

    fn required<T>(&self, key: &str, parse: fn(&str) -> Result<T, String>) -> Result<T, Fault> {
        self.0.parsed(&setting(key), parse)?.ok_or_else(|| self.0.missing(&setting(key)))
    }

    /// With its spaces, and even if it is empty.
    fn value(&self) -> Result<Option<String>, Fault> {
        self.has("value").then(|| self.0.text_or_empty(&setting("value"))).transpose()
    }

    /// An empty one is not taken for "all".
    fn list(&self, key: &str) -> Result<Vec<String>, Fault> {
        self.0.restriction(&setting(key), |name| Ok(name.into()))
    }

    fn names(&self, key: &str) -> Result<Vec<String>, Fault> {
        Some(self.list(key)?)
            .filter(|it| !it.is_empty())
            .ok_or_else(|| self.0.missing(&setting(key)))
    }

    fn pairs(&self) -> Result<Vec<(String, String)>, Fault> {
        let (fields, headers) =
            (self.names("fields")?, self.0.list(&setting("headers"), header_name)?);
        let headers = if headers.is_empty() {
            self.0.list(&setting("fields"), header_name)?
        } else {
            headers
        };
        if headers.len() != fields.len() {
            return Err(self.fault(
                "headers",
                "is not as long as `fields`",
                "give each field one header",
            ));
        }
        Ok(fields.into_iter().zip(headers).collect())
    }

    fn any_of(&self, keys: &[&str]) -> Result<(), Fault> {
        match keys {
            _ if keys.iter().any(|key| self.has(key)) => Ok(()),
            [key] => Err(self.0.missing(&setting(key))),
            _ => Err(self.fault("kind", "needs more", format!("set `{}`", keys.join("` or `")))),
        }
    }

    fn one_of(&self, [one, other]: [&'static str; 2]) -> Result<&'static str, Fault> {
        self.any_of(&[one, other])?;
        match (self.has(one), self.has(other)) {
            (true, true) => {
                Err(self.fault(one, &format!("and `{other}` are both set"), "keep one"))
            }
            (has_one, _) => Ok(if has_one { one } else { other }),
        }
    }

    fn target(&self, is_time: bool) -> Result<FieldType, Fault> {
        use FieldType::{Date, String, Time, Timestamp, Unix};
        let to = self.0.get(&setting("to"))?;
        if to == String || matches!(to, Unix | Date | Time | Timestamp) == is_time {
            return Ok(to);
        }
        let fix = match is_time {
            true => "write string, unix, date, time or timestamp",
            false => "write string, boolean, int8, int16, int32, int64, float32 or float64",
        };
        Err(self.fault("to", &format!("cannot be {to} in this kind of step"), fix))
    }
}

fn renaming(text: &str) -> Result<(String, String), String> {
    match *Vec::from_iter(text.split(':').map(str::trim)) {
        [old, new] if !old.is_empty() && !new.is_empty() => Ok((old.into(), new.into())),
        _ => Err("write the old name, a colon and the new name, as in mail:email".into()),
    }
}

fn time_zone(text: &str) -> Result<TimeZone, String> {
    let fixed = || {
        let offset = jiff::fmt::strtime::parse("%:z", text).ok()?.offset();
        offset.filter(|it| it.seconds().abs() <= 18 * 3600).map(Offset::to_time_zone)
    };
    let zone = fixed().or_else(|| TimeZone::get(text).ok().filter(|zone| !zone.is_unknown()));
    zone.ok_or_else(|| "write a zone such as Europe/Zurich, or an offset such as +05:30".into())
}
