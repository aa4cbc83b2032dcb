//! Learns the ENUM and SET labels that the server's catalog prints with `?`.
//!
//! A recursive CTE stores its later rows in the types of its first ones. So a column of the ENUM's
//! type turns any number into that label, and no row of the table is read. MySQL 5.7 has no CTEs
//! and shows a label only in a row that holds it.

use super::connection::{Connection, LOCK_WAIT_TIMEOUT, Locks, QUERY_PATIENCE};
use super::errors::NOT_READABLE;
use crate::model::{
    Column, ColumnType, Fault, Label, ServerVersion, Table, TableName, quote_identifier,
};

/// The column has gone, or the query's time is up.
const NOT_SEARCHED: [u16; 2] = [1054, 3024];
/// The server's parser needs stack for each member of a UNION.
const LABELS_PER_QUERY: usize = 200;
const SAMPLED_ROWS: usize = 1000;

/// A column's value as a number, and as UTF-8 or the bytes of a binary column.
type Labelled = (u64, Vec<u8>);

/// Costs the same in a table of any size.
pub(super) async fn learn(
    connection: &mut Connection,
    version: ServerVersion,
    table: &mut Table,
    locks: Locks,
) -> Result<(), Fault> {
    let order = table.key().and_then(|(index, _)| index.parts.first()?.column.clone());
    for column in &mut table.columns {
        for indexes in unproven(column).chunks(LABELS_PER_QUERY) {
            if !prove_by(connection, &conversion(&table.name, column, indexes), column, locks)
                .await?
            {
                break;
            }
        }
        if is_set(column) && version.is_mariadb() && !unproven(column).is_empty() {
            let (assignment, query) = anchored(&table.name, column);
            if values(connection, &assignment, locks).await?.is_some() {
                prove_by(connection, &query, column, locks).await?;
            }
        }
        for query in samples(&table.name, column, order.as_deref()) {
            if !unproven(column).is_empty() {
                prove_by(connection, &query, column, locks).await?;
            }
        }
    }
    Ok(())
}

/// Whether the server took the query.
async fn prove_by(
    connection: &mut Connection,
    query: &str,
    column: &mut Column,
    locks: Locks,
) -> Result<bool, Fault> {
    let values = values(connection, query, locks).await?;
    values.iter().flatten().for_each(|value| prove(column, value));
    Ok(values.is_some())
}

/// Says whether no row holds a label that is still unproven.
pub(super) async fn search_rows(
    connection: &mut Connection,
    table: &mut Table,
) -> Result<bool, Fault> {
    let patience = connection.endpoint.settings.timeout.saturating_mul(QUERY_PATIENCE - 1);
    let tolerated = [NOT_READABLE, &NOT_SEARCHED].concat();
    for column in &mut table.columns {
        let mut wanted = unproven(column);
        while !wanted.is_empty() {
            let query = search(&table.name, column, &wanted, patience.as_millis());
            match connection.rows_unless::<Labelled>(&query, &tolerated).await? {
                None => return Ok(false),
                Some(values) if values.is_empty() => break,
                Some(values) => values.iter().for_each(|value| prove(column, value)),
            }
            if std::mem::replace(&mut wanted, unproven(column)) == wanted {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// `None` if the server does not take the query.
pub(super) async fn values(
    connection: &mut Connection,
    query: &str,
    locks: Locks,
) -> Result<Option<Vec<Labelled>>, Fault> {
    let rows = connection.try_look(query, locks).await?;
    if rows.as_ref().is_err_and(|code| *code == LOCK_WAIT_TIMEOUT) {
        return Err(connection.endpoint.locked());
    }
    Ok(rows.ok().map(|rows| rows.into_iter().flat_map(mysql_async::from_row_opt).collect()))
}

fn unproven(column: &Column) -> Vec<usize> {
    let labels = column.labels().iter().enumerate();
    labels.filter(|(_, label)| !label.is_proven()).map(|(at, _)| at).collect()
}

fn is_set(column: &Column) -> bool {
    matches!(column.kind, ColumnType::Set { .. })
}

/// The value that is this label alone.
fn number_of(column: &Column, index: usize) -> u64 {
    if is_set(column) { 1_u64.unbounded_shl(index as u32) } else { index as u64 + 1 }
}

/// The select list of a [`Labelled`]. `name` is SQL for a value of the column's type.
pub(super) fn value_of(column: &Column, name: &str) -> String {
    format!("CAST({name} AS UNSIGNED), {}", text_of(column, name))
}

pub(super) fn text_of(column: &Column, name: &str) -> String {
    match column.charset.as_deref() {
        None | Some("binary") => format!("CAST({name} AS BINARY)"),
        Some(_) => format!("CAST(CONVERT({name} USING utf8mb4) AS BINARY)"),
    }
}

/// The NULL must come first: of an ENUM alone, MySQL 8 makes a VARCHAR. The numbers are signed,
/// because a UNION of both kinds is a DECIMAL, which cannot name a set's last member.
fn conversion(table: &TableName, column: &Column, indexes: &[usize]) -> String {
    let number = |&index: &usize| format!("SELECT {} n", number_of(column, index).cast_signed());
    format!(
        "WITH RECURSIVE labels (is_seed, label) AS (SELECT 1, NULL \
         UNION ALL SELECT 1, {} FROM {} WHERE FALSE \
         UNION ALL SELECT 0, wanted.n FROM labels, ({}) wanted WHERE labels.is_seed) \
         SELECT {} FROM labels WHERE NOT is_seed",
        quote_identifier(&column.name),
        table.quoted(),
        Vec::from_iter(indexes.iter().map(number)).join(" UNION ALL "),
        value_of(column, "label"),
    )
}

/// MariaDB's CTE has room for only eight of a set's members, but a variable of the column's type has
/// them all. Gives a statement, and the query that fetches its result.
fn anchored(table: &TableName, column: &Column) -> (String, String) {
    let (name, mask) = (quote_identifier(&column.name), mask_of(column, &unproven(column)));
    let assignment = format!(
        "BEGIN NOT ATOMIC DECLARE v TYPE OF {}.{name} DEFAULT {mask}; SET @members = {}; END",
        table.quoted(),
        text_of(column, "v"),
    );
    (assignment, format!("SELECT {mask}, @members"))
}

fn mask_of(set: &Column, indexes: &[usize]) -> u64 {
    indexes.iter().fold(0, |mask, &index| mask | number_of(set, index))
}

/// The table's first rows, and those at the far end of the key, which are mostly its newest.
fn samples(table: &TableName, column: &Column, order: Option<&str>) -> Vec<String> {
    let (name, table) = (quote_identifier(&column.name), table.quoted());
    let sample = |order: String| {
        format!(
            "SELECT DISTINCT {} FROM (SELECT {name} label FROM {table} {order} LIMIT {SAMPLED_ROWS}) \
             sample WHERE label IS NOT NULL",
            value_of(column, "label"),
        )
    };
    let newest = order.map(|key| format!("ORDER BY {} DESC", quote_identifier(key)));
    std::iter::once(String::new()).chain(newest).map(sample).collect()
}

fn search(table: &TableName, column: &Column, indexes: &[usize], milliseconds: u128) -> String {
    let name = quote_identifier(&column.name);
    let numbers = indexes.iter().map(|&index| number_of(column, index));
    let condition = match is_set(column) {
        true => format!("{name} & {}", mask_of(column, indexes)),
        false => {
            format!("{name} IN ({})", Vec::from_iter(numbers.map(|it| it.to_string())).join(","))
        }
    };
    format!(
        "SELECT /*+ MAX_EXECUTION_TIME({milliseconds}) */ {} FROM {} WHERE {condition} LIMIT 1",
        value_of(column, &name),
        table.quoted(),
    )
}

pub(super) fn prove(column: &mut Column, (number, text): &Labelled) {
    let text = String::from_utf8_lossy(text);
    let (indexes, texts): (Vec<u64>, Vec<&str>) = match is_set(column) {
        true => ((0..64).filter(|bit| number >> bit & 1 == 1).collect(), text.split(',').collect()),
        false => (Vec::from_iter(number.checked_sub(1)), vec![&text]),
    };
    // An empty label shifts a set's members, and a server that made a VARCHAR gives the number back.
    if indexes.len() != texts.len() || text == number.to_string() {
        return;
    }
    for (index, text) in indexes.into_iter().zip(texts) {
        if let Some(label) =
            column.labels_mut().get_mut(index as usize).filter(|it| !it.is_proven())
        {
            *label = Label::Exact(text.to_owned());
        }
    }
}
