//! Reads Debezium's signals. Their text is anybody's, so errors quote little of it.

use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

use crate::model::TableName;
use crate::schema;

const LARGEST_SIGNAL: usize = 1 << 20;
const MOST_PATTERNS: usize = 2000;
/// Of one compiled expression.
const REGEX_BYTES: usize = 256 << 10;

/// As a row of the signal table or a record of the signal topic has it.
pub(in crate::engine) struct Signal {
    pub(super) id: String,
    pub(super) action: Result<SignalAction, String>,
}

pub(super) enum SignalAction {
    Execute(Execution),
    /// With no patterns, of all tables.
    Stop(Vec<Collections>),
    Pause,
    Resume,
    Log(String),
    /// Debezium writes such signals for itself.
    Nothing,
}

pub(super) struct Execution {
    pub tables: Vec<Collections>,
    filters: Vec<(Collections, String)>,
    pub is_blocking: bool,
    pub has_surrogate_key: bool,
}

/// A table's name, in quotes or not, or a regular expression of whole names.
pub(super) struct Collections {
    pub text: String,
    unquoted: String,
    regex: Option<Regex>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Data {
    #[serde(rename = "type")]
    kind: Option<String>,
    data_collections: Option<Vec<String>>,
    additional_conditions: Option<Vec<AdditionalCondition>>,
    /// For all of the tables, up to Debezium 2.7.
    additional_condition: Option<String>,
    surrogate_key: Option<String>,
    message: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct AdditionalCondition {
    data_collection: String,
    filter: Option<String>,
}

impl Signal {
    /// `ignore_case` is the server's rule for the names of tables.
    pub(in crate::engine) fn of_row([id, kind, data]: [&str; 3], ignore_case: bool) -> Self {
        let data = if data.trim().is_empty() { Ok(Value::Null) } else { json(data.as_bytes()) };
        let action = data.and_then(|data| SignalAction::read(kind, data, ignore_case));
        Self { id: format!("{id:.100}"), action }
    }

    pub(super) fn of_record(value: &[u8], ignore_case: bool) -> Self {
        let signal = json(value);
        let text = |name| signal.as_ref().ok().and_then(|it| it[name].as_str()).unwrap_or_default();
        let (id, kind) = (format!("{:.100}", text("id")), text("type").to_owned());
        Self {
            id,
            action: signal
                .and_then(|it| SignalAction::read(&kind, it["data"].clone(), ignore_case)),
        }
    }

    pub(in crate::engine) fn does_nothing(&self) -> bool {
        matches!(self.action, Ok(SignalAction::Nothing))
    }
}

fn json(text: &[u8]) -> Result<Value, String> {
    if text.len() > LARGEST_SIGNAL {
        return Err(format!("it is larger than {LARGEST_SIGNAL} bytes, which is the limit"));
    }
    serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
        .map_err(|error| format!("it is not valid JSON: {error}"))
}

impl SignalAction {
    fn read(kind: &str, data: Value, ignore_case: bool) -> Result<Self, String> {
        let data = || {
            let why = "its data is not an object with the members and lists that Debezium takes";
            Option::<Data>::deserialize(&data).map(Option::unwrap_or_default).map_err(|_| why)
        };
        Ok(match kind.trim() {
            "execute-snapshot" => Self::Execute(Execution::read(data()?, ignore_case)?),
            "stop-snapshot" => Self::Stop(patterns(data()?.data_collections, ignore_case)?),
            "pause-snapshot" => Self::Pause,
            "resume-snapshot" => Self::Resume,
            "log" => Self::Log(format!("{:.1000}", data()?.message.unwrap_or_default())),
            "snapshot-window-open" | "snapshot-window-close" => Self::Nothing,
            other => {
                return Err(format!(
                    "binwake has no signal of the type {:?}",
                    format!("{other:.40}")
                ));
            }
        })
    }
}

impl Execution {
    fn read(data: Data, ignore_case: bool) -> Result<Self, String> {
        let is_blocking = match data.kind.map(|kind| kind.to_ascii_lowercase()).as_deref() {
            None | Some("incremental") => false,
            Some("blocking") => true,
            Some(_) => return Err("the type in its data is not incremental or blocking".into()),
        };
        let tables = patterns(data.data_collections, ignore_case)?;
        if tables.is_empty() {
            return Err("it has no data-collections".into());
        }
        let filters = data.additional_conditions.into_iter().flatten();
        let filters = filters.map(|it| (it.data_collection, it.filter.unwrap_or_default()));
        let for_all = data.additional_condition.map(|filter| (".*".to_owned(), filter));
        let (names, filters): (Vec<_>, Vec<_>) = filters.chain(for_all).unzip();
        Ok(Self {
            tables,
            filters: patterns(Some(names), true)?.into_iter().zip(filters).collect(),
            is_blocking,
            has_surrogate_key: data.surrogate_key.is_some_and(|key| !key.trim().is_empty()),
        })
    }

    /// The first filter that is for the table counts. That of a blocking snapshot is a `SELECT`.
    pub(super) fn condition(&self, table: &TableName) -> Result<Option<String>, String> {
        let filter = self.filters.iter().find(|(tables, _)| tables.has(table));
        let filter = filter.map(|(_, filter)| filter.trim()).filter(|filter| !filter.is_empty());
        let condition = match filter {
            Some(select) if self.is_blocking => {
                let selection = schema::selection(select)?;
                let TableName { database, table: name } = &selection.table;
                let is_it = |one: &str, other: &str| one.to_lowercase() == other.to_lowercase();
                if !is_it(name, &table.table)
                    || !database.is_empty() && !is_it(database, &table.database)
                {
                    return Err("it selects from another table".into());
                }
                Some(selection.condition.unwrap_or("TRUE".into()))
            }
            filter => filter.map(str::to_owned),
        };
        condition.as_deref().map_or(Ok(()), schema::check_signalled).map(|()| condition)
    }
}

fn patterns(texts: Option<Vec<String>>, ignore_case: bool) -> Result<Vec<Collections>, String> {
    let texts = texts.unwrap_or_default();
    if texts.len() > MOST_PATTERNS {
        return Err(format!("it names more than {MOST_PATTERNS} tables, which is the limit"));
    }
    Ok(texts.iter().map(|text| Collections::new(text.trim(), ignore_case)).collect())
}

impl Collections {
    /// This library takes a time that is linear in the name, whatever the expression.
    fn new(text: &str, ignore_case: bool) -> Self {
        let mut regex = RegexBuilder::new(&format!(r"\A(?:{text})\z"));
        let regex = regex.case_insensitive(ignore_case).size_limit(REGEX_BYTES).build().ok();
        Self { text: format!("{text:.200}"), unquoted: text.replace(['"', '`'], ""), regex }
    }

    pub(super) fn has(&self, table: &TableName) -> bool {
        let name = table.to_string();
        name == self.unquoted || self.regex.as_ref().is_some_and(|regex| regex.is_match(&name))
    }
}
