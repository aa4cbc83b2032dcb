//! Carries out the writes that a [`Ledger`] gives.

use crate::kafka::Writer;
use crate::model::{Checkpoint, Fault};
use crate::state::{Definitions, Ledger, Owner, StateWrite};
use crate::threads::block_on;

/// A writer whose first topic is the state topic.
pub(crate) struct StateWriter {
    pub writer: Writer,
    pub ledger: Ledger,
}

impl StateWriter {
    /// `ledger` must have been read after `writer` was opened.
    pub(crate) fn new(mut writer: Writer, topic: &str, ledger: Ledger) -> Self {
        writer.add_topic(topic);
        let mut new = Self { writer, ledger };
        // If the state was lost, nothing else tells whose the rows with that id are.
        if let Some(earlier) = new.earlier_producer() {
            new.ledger.producers.add(earlier);
        }
        new
    }

    /// The producer id that the transactional id had before this writer took it, if it had one.
    pub(crate) fn earlier_producer(&self) -> Option<i64> {
        // Older brokers cannot be asked, but an id's first epoch is 0.
        let told = self.writer.earlier_producer().map(|it| it.producer);
        told.or(self.writer.has_had_epochs().then(|| self.writer.producer_id()))
    }

    /// Comes before the first record, unless a commit does. Blocks.
    pub(crate) fn introduce(&mut self) -> Result<(), Fault> {
        if self.writer.is_transactional() {
            return Ok(());
        }
        let writes = self.ledger.introduce(self.writer.producer_id())?;
        block_on(self.write(writes))?
    }

    pub(crate) fn batch_bytes(&self) -> usize {
        self.writer.settings().batch_bytes
    }

    /// Commits the checkpoint together with every record sent so far, and with a claim, if any.
    pub(crate) async fn commit_with_records(
        &mut self,
        checkpoint: Checkpoint,
        definitions: Definitions,
        claim: Option<&Owner>,
    ) -> Result<(), Fault> {
        self.writer.seal().await?;
        let last_commit = self.writer.is_transactional().then(|| self.writer.last_commit());
        let producer = self.writer.producer_id();
        let writes = self.ledger.commit(producer, last_commit, checkpoint, definitions, claim)?;
        self.write(writes).await?;
        self.writer.commit().await
    }

    /// The same, for a writer that has no records. Blocks.
    pub(crate) fn commit(
        &mut self,
        checkpoint: Checkpoint,
        definitions: Definitions,
        claim: Option<&Owner>,
    ) -> Result<(), Fault> {
        block_on(self.commit_with_records(checkpoint, definitions, claim))?
    }

    /// Makes the next start a first one. Blocks.
    pub(crate) fn clear(mut self) -> Result<(), Fault> {
        let writes = self.ledger.clear(self.writer.producer_id())?;
        block_on(async {
            self.write(writes).await?;
            self.writer.commit().await
        })?
    }

    async fn write(&mut self, writes: Vec<StateWrite>) -> Result<(), Fault> {
        self.writer.seal().await?;
        for write in writes {
            match write.record() {
                Some((key, value)) => self.writer.send_state(key, value),
                None if self.writer.is_transactional() => {}
                None => self.writer.flush().await?,
            }
        }
        Ok(())
    }
}
