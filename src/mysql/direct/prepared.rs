//! Runs queries as prepared statements, whose rows come in binary.
//!
//! A statement is executed by the id that its preparation gives. Servers count those up, so the id
//! is guessed and both commands go in one round trip. The rows are taken only if the guess was right.

use std::sync::Arc;

use mysql_async::{Error, Row};
use mysql_common::constants::Command;
use mysql_common::io::ParseBuf;
use mysql_common::packets::StmtPacket;

use super::{AnswerState, Direct, OK, RowShape, SelectedRows, unexpected};
use crate::mysql::connection::field;
use crate::mysql::warnings::Warnings;

/// No cursor, and one iteration.
const PLAINLY: [u8; 5] = [0, 1, 0, 0, 0];

impl Direct {
    /// Gives the number of its placeholders.
    pub(in crate::mysql) async fn prepare(&mut self, sql: &str) -> Result<u16, Error> {
        self.queue(Command::COM_STMT_PREPARE, sql.as_bytes(), false);
        let prepared = self.prepared().await?;
        self.queue_closing(prepared.statement_id());
        Ok(prepared.num_params())
    }

    /// Runs a statement without placeholders, while no other is queued. [`Self::add_rows`] has its
    /// rows, and [`Self::take_warnings`] must follow those.
    pub(in crate::mysql) async fn execute(&mut self, sql: &str) -> Result<(), Error> {
        if self.queued.contains(&false) {
            return Err(unexpected());
        }
        self.queue(Command::COM_STMT_PREPARE, sql.as_bytes(), false);
        let prepared = self.prepared().await?;
        self.queue_execution_of(prepared.statement_id());
        self.begin_execution(&prepared).await
    }

    /// The same without waiting for any answer. [`Self::queued_execution`] goes on with it.
    pub(in crate::mysql) fn queue_execution(&mut self, sql: &str) {
        let guess = self.last_statement.wrapping_add(self.guesses.len() as u32 + 1);
        self.guesses.push_back(guess);
        self.queue(Command::COM_STMT_PREPARE, sql.as_bytes(), false);
        self.queue_execution_of(guess);
    }

    /// `false` if the statement was not run, so that neither rows nor warnings follow.
    pub(in crate::mysql) async fn queued_execution(&mut self) -> Result<bool, Error> {
        let guess = self.guesses.pop_front();
        let prepared = self.prepared().await?;
        if guess == Some(prepared.statement_id()) {
            return self.begin_execution(&prepared).await.map(|()| true);
        }
        // The server knows no such statement, or has run an earlier one again.
        let skipped = async {
            self.begin_execution(&prepared).await?;
            while self.next_packet_is_row().await? {}
            Ok(())
        };
        match skipped.await {
            Ok(()) | Err(Error::Server(_)) => self.queued_rows().await.map(|_| false),
            Err(error) => Err(error),
        }
    }

    pub(in crate::mysql) fn no_rows(&self) -> SelectedRows {
        SelectedRows::new(RowShape(Arc::clone(&self.columns)))
    }

    /// Waits for a row, and adds those that have arrived with it until `is_full`. `false` at the end.
    pub(in crate::mysql) async fn add_rows(
        &mut self,
        rows: &mut SelectedRows,
        is_full: impl Fn(&SelectedRows) -> bool,
    ) -> Result<bool, Error> {
        while self.next_packet_is_row().await? {
            rows.push(self.packets.current());
            // Those that are at hand need no future each.
            while !is_full(rows)
                && self.packets.first_byte() == Some(OK)
                && self.packets.advance()?
            {
                rows.push(self.packets.current());
            }
            if is_full(rows) || self.packets.first_byte().is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For when the rows have ended. Their texts are left out, since they quote values.
    pub(in crate::mysql) async fn take_warnings(&mut self) -> Result<Warnings, Error> {
        let count = usize::from(self.warnings);
        let listed = self.queued_rows().await?;
        if count == 0 {
            return Ok(Warnings::default());
        }
        let is_note = |row: &&Row| field::<String>(row, &["Level"]).is_some_and(|it| it == "Note");
        let codes = listed.iter().filter(|row| !is_note(row));
        let codes = codes.map(|row| field(row, &["Code"]).unwrap_or(0)).collect();
        Ok(Warnings { codes, has_unlisted: count > listed.len() })
    }

    async fn prepared(&mut self) -> Result<StmtPacket, Error> {
        self.turn_to_answer().await?;
        let prepared: StmtPacket = ParseBuf(self.next_packet().await?).parse(())?;
        for count in [prepared.num_params(), prepared.num_columns()] {
            self.definitions(count.into()).await?;
        }
        (self.answer, self.last_statement) = (AnswerState::Ended, prepared.statement_id());
        Ok(prepared)
    }

    /// The next statement would clear the warnings.
    fn queue_execution_of(&mut self, id: u32) {
        self.queue(Command::COM_STMT_EXECUTE, &[&id.to_le_bytes()[..], &PLAINLY].concat(), false);
        self.queue_query("SHOW WARNINGS");
    }

    async fn begin_execution(&mut self, prepared: &StmtPacket) -> Result<(), Error> {
        self.queue_closing(prepared.statement_id());
        if prepared.num_params() > 0 {
            return Err(unexpected());
        }
        self.turn_to_answer().await?;
        self.begin_result().await
    }

    fn queue_closing(&mut self, id: u32) {
        self.packets
            .queue(&[&[Command::COM_STMT_CLOSE as u8][..], &id.to_le_bytes()].concat(), false);
    }
}
