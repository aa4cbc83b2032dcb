//! Finds the databases to which triggers, views and stored routines can take a statement.
//!
//! None of them may run dynamic SQL, and a name without a database is one of their own database. So
//! they leave that only for a database that their text names. The server shows that text without
//! its escapes, so it is searched and not parsed.

use super::Inspector;
use super::connection::Locks;
use super::sql::literal;
use crate::model::{Fault, Place};

/// Each costs a round trip. A statement that reaches more counts as reaching all.
const MOST_DATABASES: usize = 32;

impl Inspector {
    /// Takes the names that the statement at `place` may use for databases. `None` if it may have
    /// reached any.
    pub(crate) async fn reach(
        &mut self,
        names: &[String],
        place: &Place,
    ) -> Result<Option<Vec<String>>, Fault> {
        // A session keeps the global privileges that it logged in with.
        self.hang_up().await;
        if !self.has_global("TRIGGER").await? || !self.has_global("SELECT").await? {
            return Ok(None);
        }
        let query = "SELECT SCHEMA_NAME FROM information_schema.SCHEMATA";
        let mut others: Vec<String> = self.connection().await?.rows(query).await?;
        let names = Vec::from_iter(names.iter().map(|name| folded(name)));
        let mut reached = Vec::from_iter(others.extract_if(.., |it| names.contains(&folded(it))));
        let mut next = 0;
        while let Some(database) = reached.get(next) {
            let Some(text) = self.programs_of(database).await? else { return Ok(None) };
            reached.extend(others.extract_if(.., |it| may_name(&text, &folded(it))));
            if reached.len() > MOST_DATABASES {
                return Ok(None);
            }
            next += 1;
        }
        let (later, after) =
            (self.ddl_from(place).await?, Place { offset: place.offset + 1, ..place.clone() });
        // A database that was dropped since is not listed, whoever names it.
        let has_lost_some = later.drops_program(&after)
            || later.drops_database(&after)
            || later.vacated(&after).any(|name| {
                reached.iter().any(|database| folded(database) == folded(&name.database))
            });
        Ok((!has_lost_some).then_some(reached))
    }

    /// Their texts, folded. `None` if one is hidden from the account, or the database has a MERGE
    /// table, whose parts may be anywhere.
    async fn programs_of(&mut self, database: &str) -> Result<Option<String>, Fault> {
        let queries = [
            "ACTION_STATEMENT FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA",
            "VIEW_DEFINITION FROM information_schema.VIEWS WHERE TABLE_SCHEMA",
            "ROUTINE_DEFINITION FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA",
            "NULL FROM information_schema.TABLES WHERE ENGINE LIKE 'MRG%' AND TABLE_SCHEMA",
        ];
        let queries = queries.map(|query| format!("SELECT {query} = {}", literal(database)));
        let mut all = String::new();
        for answer in self.connection().await?.rows_of_each(&queries, Locks::Awaited).await? {
            let Ok(rows) = answer else { return Ok(None) };
            for row in rows {
                let text = row.get_opt::<Vec<u8>, _>(0).and_then(Result::ok);
                let Some(text) = text.filter(|it| !it.is_empty()) else { return Ok(None) };
                all.extend([&folded(&String::from_utf8_lossy(&text)), ";"]);
            }
        }
        Ok(Some(all))
    }
}

/// Without what quoting may double or drop.
fn folded(text: &str) -> String {
    text.chars().filter(|it| !"`\"]\\".contains(*it)).flat_map(char::to_lowercase).collect()
}

/// Whether a dot follows the name somewhere, or a comment that may hide one.
fn may_name(text: &str, database: &str) -> bool {
    let mut marks = text.match_indices(['.', '/', '*', '#', '-']);
    text.contains(database)
        && marks.any(|(at, _)| text[..at].trim_end().ends_with(database.trim_end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_is_named_in_any_spelling_and_not_by_a_longer_name() {
        for (text, database, is_named) in [
            ("DELETE FROM Shop1.t", "shop1", true),
            ("DELETE FROM `shop``1`\n . t", "shop`1", true),
            ("DELETE FROM \"shop1\" /* x */ .t", "shop1", true),
            ("DELETE FROM /*!50000shop1*/.t", "shop1", true),
            ("DELETE FROM /*!5000011*/.t", "011", true),
            ("DELETE FROM aaa.t", "aa", true),
            ("DELETE FROM shop10.t", "shop1", false),
            ("SET NEW.shop1 = 'shop1'", "shop1", false),
        ] {
            assert_eq!(may_name(&folded(text), &folded(database)), is_named, "{text}");
        }
    }
}
