//! Describes tables, as many together as there are when the server is distant.

use super::queue::ReaderJob;
use super::reader::{Reader, Spent};
use super::rows::{selects_of, unfit_key};
use crate::engine::EXCLUDE;
use crate::engine::read::{
    Description, Outcome, ServedBy, Task, Walk, Work, has_sound_ranges, has_text_in_key,
};
use crate::model::{Fault, TableName};
use crate::mysql::{IndexUse, LiveTable};
use crate::schema::Entry;

const MOST_TABLES: usize = 32;
/// A query may pass over so many rows for a condition, or else over a tenth of the table: along the
/// key, and by another index, whose rows are then all held.
const FEW_ROWS_BY_KEY: u64 = 1_000_000;
const FEW_ROWS_HELD: u64 = 100_000;

impl Reader<'_> {
    pub(super) async fn describe_from(&mut self, first: Task) -> Result<(), Spent> {
        let (mut tasks, most) = (vec![first], (1 + 2 * self.queue.chunks_ahead()).min(MOST_TABLES));
        let fits = |job: &ReaderJob| job.is_description() && job.grants() <= self.grants;
        while tasks.len() < most
            && let Some(ReaderJob::Task(task)) = self.queue.take(usize::MAX, fits)
        {
            tasks.push(task);
        }
        self.describe(tasks).await
    }

    /// If several fail together, each is tried alone, so that the fault goes to its own table.
    pub(super) async fn describe(&mut self, mut tasks: Vec<Task>) -> Result<(), Spent> {
        let Err(fault) = self.report_descriptions(&mut tasks).await else { return Ok(()) };
        match <[Task; 1]>::try_from(tasks) {
            Ok([only]) => Err(Spent::by(ReaderJob::Alone(only), fault)),
            Err(tasks) => {
                self.queue.put_back(tasks.into_iter().map(ReaderJob::Alone));
                Err(Spent(None))
            }
        }
    }

    async fn report_descriptions(&mut self, tasks: &mut [Task]) -> Result<(), Fault> {
        // The last one's proof mostly holds for the others.
        for task in tasks.iter_mut().rev() {
            self.prove(task).await?;
        }
        let asked = Vec::from_iter(tasks.iter().filter_map(|task| match &task.work {
            Work::Describe { name, condition, with_labels } => {
                Some((task.id, (name, *with_labels), condition.as_deref()))
            }
            _ => None,
        }));
        let tables = self.scanner.live_tables(&Vec::from_iter(asked.iter().map(|it| it.1))).await?;
        let (mut gone, mut found, mut queries) = (Vec::new(), Vec::new(), Vec::new());
        for ((id, (name, _), condition), table) in asked.into_iter().zip(tables) {
            let Some(table) = table else {
                gone.push((id, Outcome::Gone));
                continue;
            };
            let (description, walk) = self.choose_walk(name, condition, table).await?;
            let any_row = || format!("SELECT 1 FROM {} LIMIT 1", name.quoted());
            let query = walk.as_ref().map_or_else(any_row, Walk::last_key);
            queries.push((query + self.scanner.locking_clause(), selects_of(&description.live)));
            found.push((id, description, walk));
        }
        let (answers, mut outcomes) = (self.scanner.select_each(&queries).await?, gone);
        for ((id, description, walk), rows) in found.into_iter().zip(answers) {
            let last = rows.values()?.pop();
            let is_empty = last.is_none();
            let last_key = walk.zip(last).map(|(walk, last)| walk.key(&last).ok_or_else(unfit_key));
            let description =
                Description { is_empty, last_key: last_key.transpose()?, ..description };
            outcomes.push((id, Outcome::Description(description)));
        }
        let end = self.scanner.end_of_log().await?;
        self.scanner.warnings.clear();
        outcomes
            .into_iter()
            .for_each(|(id, outcome)| self.shared.done(id, end.clone(), Ok(outcome)));
        Ok(())
    }

    /// The description says nothing of the rows yet.
    async fn choose_walk(
        &mut self,
        name: &TableName,
        condition: Option<&str>,
        LiveTable { definition, estimate, columns, sorted_indexes, is_partitioned_by_key }: LiveTable,
    ) -> Result<(Description, Option<Walk>), Fault> {
        let live = match definition {
            Entry::Known(live) => live,
            Entry::Unknown { reason } => return Err(Fault::refused(reason, EXCLUDE)),
        };
        let (mut index_use, mut walk) = (None, None);
        if let Some(condition) = condition {
            self.scanner.check_condition(name, condition).await?;
            index_use = self.scanner.index_use(name, condition).await?;
        }
        if let Some((index, _)) = live.key().filter(|_| has_sound_ranges(&live, &columns))
            && sorted_indexes?.contains(&index.name)
            && !(has_text_in_key(&live) && is_partitioned_by_key?)
        {
            walk = Walk::along_key_of(&live);
        }
        let key = live.key().filter(|_| walk.is_some()).map(|(index, _)| &*index.name);
        let served_by = index_use.and_then(|found| served_by(&found, key, estimate));
        Ok((
            Description { live, estimate, is_empty: true, columns, last_key: None, served_by },
            walk,
        ))
    }
}

/// `key` is the index that can be walked, and `all` the number of the table's rows.
fn served_by(found: &IndexUse, key: Option<&str>, all: u64) -> Option<ServedBy> {
    let is_within = |few: u64| found.rows <= few.max(all / 10);
    match key == Some(&found.index) {
        true => (found.is_exact || is_within(FEW_ROWS_BY_KEY)).then_some(ServedBy::Key),
        false => is_within(FEW_ROWS_HELD).then_some(ServedBy::OtherIndex),
    }
}
