//! What the steps do to a table, as far as that can be told without a row.

use std::collections::{BTreeSet, HashMap};

use super::draft::{self, Draft, Mention, Outcome, Trace};
use super::layout::{self, RowLayout};
use super::node::{Dependencies, Image, Node, Origin};
use super::question::Answer;
use super::seed::{Seed, Variant};
use crate::config::{Columns, OutboxUpdates, Pipeline};
use crate::format::error::EncodeError;
use crate::format::planner::{Planner, key_columns};
use crate::model::{Charsets, ColumnHistory, Operation, Table, TopicKind};

/// Each step that routes by content doubles them.
const MOST_WAYS: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Outline {
    /// If not, its records are those of a pipeline without steps, and only `mentions` counts.
    pub is_transformed: bool,
    /// Of an outbox.
    pub outbox: Option<OutboxUpdates>,
    pub kind: TopicKind,
    /// Whether each record has one.
    pub has_key: bool,
    /// Whether some of its rows go to a topic that its name does not give.
    pub is_scattered: bool,
    /// Whether those topics are few enough to be stored.
    pub has_few_topics: bool,
    /// It has no records at all.
    pub is_silent: bool,
    /// The positions of the columns that decide whether a row is sent, and where.
    pub deciding: BTreeSet<usize>,
    /// Of the columns in its key, if that tells rows apart.
    pub key_columns: Option<BTreeSet<usize>>,
    /// Differs whenever rows would get other keys.
    pub key_form: String,
    /// Or why its topics cannot be held against it.
    pub layout: Result<RowLayout, &'static str>,
    pub mentions: BTreeSet<Mention>,
}

/// What one kind of record becomes, given one answer to each question.
pub(super) struct Way {
    pub trace: Trace,
    pub draft: Option<Draft>,
}

/// All the ways, for each kind of record that the pipeline has.
pub(super) struct Ways(pub Vec<(Variant, Vec<Way>)>);

/// `None` in a pipeline without steps.
pub(crate) fn outline(
    table: &Table,
    history: &ColumnHistory,
    config: &Pipeline,
) -> Result<Option<Outline>, EncodeError> {
    if config.transforms.is_empty() {
        return Ok(None);
    }
    let (table, charsets) = (in_unicode(table), Charsets::default());
    let planner = Planner::new(&table, history, config, &charsets);
    let seed = Seed::new(&planner)?;
    Ok(Some(Outline::of(&planner, &seed, &Ways::explore(&seed, config)?)))
}

/// By column, the field that shows it as it is, or would if `[columns]` hid nothing.
pub(crate) fn field_names(table: &Table, config: &Pipeline) -> HashMap<String, String> {
    if config.transforms.is_empty() || !config.columns.hides_anything() {
        return HashMap::new();
    }
    let config = Pipeline { columns: Columns::default(), ..config.clone() };
    let outline = outline(table, &ColumnHistory::default(), &config).ok().flatten();
    let fields = outline.and_then(|it| it.layout.ok()).into_iter().flat_map(|layout| layout.fields);
    fields
        .filter_map(|(field, columns)| Some((<[_; 1]>::try_from(columns).ok()?[0].clone(), field)))
        .collect()
}

/// The character sets change no schema, and may not have been read from the server yet.
fn in_unicode(table: &Table) -> Table {
    let mut table = table.clone();
    table.columns.iter_mut().flat_map(|it| &mut it.charset).for_each(|it| *it = "utf8mb4".into());
    table
}

impl Ways {
    pub(super) fn explore(seed: &Seed, config: &Pipeline) -> Result<Self, EncodeError> {
        use Operation::{Create, Delete, Read, Tombstone, Truncate, Update};
        let mut all = Vec::new();
        for operation in [Read, Create, Update, Delete, Tombstone, Truncate] {
            for (has_other_key, has_transaction) in
                [(false, false), (true, false), (false, true), (true, true)]
            {
                let occurs = match operation {
                    Read | Truncate if has_other_key || has_transaction => false,
                    Truncate => config.sends_truncates(),
                    Update if has_other_key => false,
                    Tombstone if !config.records.tombstones => false,
                    _ => config.records.transaction_metadata || !has_transaction,
                };
                if occurs && (seed.key.is_some() || !has_other_key) {
                    let (variant, mut ways) =
                        (Variant { operation, has_other_key, has_transaction }, Vec::new());
                    explore(seed, variant, &mut Vec::new(), &mut ways)?;
                    all.push((variant, ways));
                }
            }
        }
        Ok(Self(all))
    }

    pub(super) fn of(&self, variant: Variant) -> &[Way] {
        self.0.iter().find(|(its, _)| *its == variant).map_or(&[], |(_, ways)| ways)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Way> + Clone {
        self.0.iter().flat_map(|(_, ways)| ways)
    }

    pub(super) fn drafts(&self) -> impl Iterator<Item = &Draft> + Clone {
        self.all().filter_map(|way| way.draft.as_ref())
    }

    /// The first that a snapshot's row can take.
    pub(super) fn of_row(&self) -> Option<(&Way, &Draft)> {
        self.of(Variant::of(Operation::Read))
            .iter()
            .find_map(|way| Some((way, way.draft.as_ref()?)))
    }
}

fn explore(
    seed: &Seed,
    variant: Variant,
    answers: &mut Vec<Answer>,
    ways: &mut Vec<Way>,
) -> Result<(), EncodeError> {
    if ways.len() > MOST_WAYS {
        let why = format!("more than {} steps route one table by its content", MOST_WAYS.ilog2());
        return Err(EncodeError::Step { step: "[transforms]".into(), why });
    }
    let (outcome, trace) = draft::run(seed, variant, answers);
    let draft = match outcome {
        Ok(Outcome::Asks(question)) => {
            return question.samples().into_iter().try_for_each(|answer| {
                answers.push(answer);
                explore(seed, variant, answers, ways).map(|()| _ = answers.pop())
            });
        }
        Ok(Outcome::Record(draft)) => Some(*draft),
        Ok(Outcome::Dropped) => None,
        // No real row may ever come that way.
        Err(_) if trace.is_guess => None,
        Err(error) => return Err(error),
    };
    ways.push(Way { trace, draft });
    Ok(())
}

impl Outline {
    pub(super) fn of(planner: &Planner, seed: &Seed, ways: &Ways) -> Self {
        let Planner { table, config, routed, .. } = planner;
        let traces = ways.all().map(|way| &way.trace);
        let is_rerouted = ways.drafts().any(|draft| draft.topic != routed.topic);
        let outbox = traces.clone().find_map(|trace| trace.outbox);
        let is_by_time = traces.clone().any(|trace| trace.is_routed_by_time);
        let mut deciding = Dependencies::default();
        traces
            .clone()
            .flat_map(|it| &it.asked)
            .for_each(|(it, _)| it.add_dependencies(&mut deciding));

        let has_row = |(variant, _): &&(Variant, _)| variant.operation != Operation::Truncate;
        let drafts = ways
            .0
            .iter()
            .filter(has_row)
            .flat_map(|(_, ways)| ways)
            .filter_map(|way| way.draft.as_ref());
        let key = drafts.clone().next().and_then(|draft| draft.key.as_ref());
        let has_one_key = drafts.clone().all(|draft| draft.key.as_ref() == key);
        let has_key = drafts
            .clone()
            .all(|it| it.key.as_ref().is_some_and(|key| !key.may_be_null() && !key.is_null()));
        let tells_apart = |key: &&Node| {
            let whole = Vec::from_iter(key.whole_columns());
            has_one_key
                && has_key
                && outbox.is_none()
                && !key.dependencies().varies
                && table.is_unique_by(&whole)
        };
        let key_columns = key.filter(tells_apart).map(|key| key.dependencies().columns);
        let is_guess = traces.clone().any(|trace| trace.is_guess);
        let layout = match (outbox, &key_columns) {
            (Some(_), _) => Err("it is an outbox, whose events are not rows to keep"),
            _ if drafts.clone().next().is_none() => Err("none of its records is sent"),
            _ if is_by_time => Err("its records are routed by their time"),
            _ if is_guess => {
                Err("a step depends on a topic that an earlier one takes from the row")
            }
            (_, None) => {
                Err("after [transforms], its records have no key that tells its rows apart")
            }
            (_, Some(_)) => {
                layout::of(planner, seed, ways, &self::key_columns(table, &config.records))
            }
        };
        Self {
            is_transformed: is_rerouted || traces.clone().any(|trace| trace.is_transformed),
            outbox,
            kind: match outbox {
                Some(_) => TopicKind::Events,
                None if key_columns.is_some() && !is_guess => TopicKind::Keyed,
                None => TopicKind::Keyless,
            },
            has_key,
            is_scattered: is_rerouted || traces.clone().any(|trace| trace.is_routed_by_row),
            has_few_topics: outbox.is_none() && !is_by_time,
            is_silent: !is_guess && ways.drafts().next().is_none(),
            deciding: deciding.columns,
            key_columns,
            key_form: key.map_or_else(String::new, |key| form(key, planner)),
            layout,
            mentions: traces.flat_map(|trace| trace.mentions.iter().cloned()).collect(),
        }
    }
}

fn form(key: &Node, planner: &Planner) -> String {
    let schema =
        crate::format::codec::is_typed(planner.config.records.key_format).then_some(&key.schema);
    format!("{} {schema:?}", origins(key))
}

fn origins(node: &Node) -> String {
    match &node.origin {
        Origin::Struct(fields) => {
            fields.iter().map(|(name, it)| format!("{name:?}({})", origins(it))).collect()
        }
        Origin::Converted(node, conversion) => format!("{:?}({})", conversion.rule, origins(node)),
        Origin::Column(Image::Row, column) => format!("{:?}", column.column),
        other => format!("{other:?}"),
    }
}
