//! MySQL's protocol, on every connection.
//!
//! The client library keeps its packets to itself, and copies each event and each row several
//! times, which costs about as much as encoding it. It also lacks some ways to log in. Its types of
//! rows and errors are still used.

mod login;
mod packets;
mod plugins;
mod rows;

use std::sync::Arc;

use futures_util::FutureExt;
use mysql_async::{DriverError, Error, Row, ServerError, Value};
use mysql_common::constants::{Command, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{Column, StmtPacket};
use mysql_common::proto::MySerialize;

pub(super) use packets::{Packets, Socket};

use super::connection::field;
use super::errors::Doing;
use super::warnings::Warnings;
use super::{Endpoint, tls};
use crate::credentials::forget_rds_credentials;
use crate::model::{Fault, Symptom};

/// The first byte of a packet.
pub(super) const OK: u8 = 0;
const END: u8 = 0xfe;
const FAILURE: u8 = 0xff;

/// How far the answer to the last command has been read.
#[derive(Clone, Copy, PartialEq)]
enum AnswerState {
    /// Its rest would pass for the next one.
    Midway,
    Ended,
    /// The server broke it off. Another command may follow, but its rows so far are not all.
    Failed,
}

pub(super) struct Direct {
    packets: Packets,
    /// Of the answer that is being read.
    columns: Arc<[Column]>,
    answer: AnswerState,
    /// The statement that was prepared last. The next command closes it.
    statement: Option<u32>,
    /// How many the server counted at the end of the last rows.
    warnings: u16,
}

/// The columns of an answer, by which a row's packet can be read later.
#[derive(Clone)]
pub(crate) struct RowShape(Arc<[Column]>);

impl RowShape {
    /// Replaces what `row` holds.
    pub(crate) fn read(&self, packet: &[u8], row: &mut Vec<Value>) -> Option<()> {
        rows::read_binary(packet, &self.0, row)
    }
}

impl Direct {
    /// Secrets and certificates are read anew each time.
    pub(super) async fn open(endpoint: &Endpoint) -> Result<Self, Fault> {
        let settings = &endpoint.settings;
        let (policy, password) = (tls::Policy::of(settings)?, login::password(endpoint).await?);
        let login = login::log_in(endpoint, policy.as_deref(), &password);
        let outcome = endpoint.within(settings.timeout, Doing::LoggingIn, login).await;
        if outcome.as_ref().is_err_and(|fault| fault.is(Symptom::LoginRefused)) {
            settings.aws_iam.iter().for_each(forget_rds_credentials);
        }
        outcome.map(Self::over)
    }

    fn over(packets: Packets) -> Self {
        let (columns, answer) = (Arc::default(), AnswerState::Ended);
        Self { packets, columns, answer, statement: None, warnings: 0 }
    }

    /// `sql` must be one statement. Of a procedure's results, this gives the first.
    pub(super) async fn query(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        self.run(&[&[Command::COM_QUERY as u8], sql.as_bytes()].concat()).await?;
        self.text_rows().await
    }

    /// Sends a statement without waiting for the answers to earlier ones. Nothing may be sent in
    /// another way until [`Self::queued_rows`] has been called for each.
    pub(super) fn queue_query(&mut self, sql: &str) {
        self.packets.queue(&[&[Command::COM_QUERY as u8], sql.as_bytes()].concat(), true);
    }

    /// The answer to the oldest statement that is queued.
    pub(super) async fn queued_rows(&mut self) -> Result<Vec<Row>, Error> {
        self.turn_to_answer()?;
        self.begin_result().await?;
        self.text_rows().await
    }

    fn turn_to_answer(&mut self) -> Result<(), Error> {
        let before = std::mem::replace(&mut self.answer, AnswerState::Midway);
        match before != AnswerState::Midway && self.packets.turn_to_answer() {
            true => Ok(()),
            false => Err(DriverError::ConnectionClosed.into()),
        }
    }

    async fn text_rows(&mut self) -> Result<Vec<Row>, Error> {
        let mut all = Vec::new();
        while self.next_packet_is_row().await? {
            all.push(rows::of_text(self.packets.current(), &self.columns).ok_or_else(unexpected)?);
        }
        while self.has_more_results() {
            self.answer = AnswerState::Midway;
            self.begin_result().await?;
            while self.next_packet_is_row().await? {}
        }
        Ok(all)
    }

    /// For when a result has ended. Only rows can have a successor.
    fn has_more_results(&self) -> bool {
        let [END, _, _, low, high] = *self.packets.current() else { return false };
        StatusFlags::from_bits_retain(u16::from_le_bytes([low, high]))
            .contains(StatusFlags::SERVER_MORE_RESULTS_EXISTS)
    }

    /// Gives the number of its placeholders.
    pub(super) async fn prepare(&mut self, sql: &str) -> Result<u16, Error> {
        self.send(&[&[Command::COM_STMT_PREPARE as u8], sql.as_bytes()].concat()).await?;
        let prepared: StmtPacket = ParseBuf(self.next_packet().await?).parse(())?;
        self.statement = Some(prepared.statement_id());
        for count in [prepared.num_params(), prepared.num_columns()] {
            self.definitions(count.into()).await?;
        }
        self.answer = AnswerState::Ended;
        Ok(prepared.num_params())
    }

    /// Runs a statement without placeholders as a prepared one. [`Self::next_row`] has its rows.
    pub(super) async fn execute(&mut self, sql: &str) -> Result<(), Error> {
        /// No cursor, and one iteration.
        const PLAINLY: [u8; 5] = [0, 1, 0, 0, 0];
        let placeholders = self.prepare(sql).await?;
        let id = self.statement.take_if(|_| placeholders == 0).ok_or_else(unexpected)?;
        let command = [&[Command::COM_STMT_EXECUTE as u8][..], &id.to_le_bytes(), &PLAINLY];
        let outcome = self.run(&command.concat()).await;
        self.statement = Some(id);
        outcome
    }

    /// Tells whether there was another. It replaces what `row` holds, and reuses its memory.
    #[inline]
    pub(super) async fn next_row(&mut self, row: &mut Vec<Value>) -> Result<bool, Error> {
        if !self.next_packet_is_row().await? {
            return Ok(false);
        }
        rows::read_binary(self.packets.current(), &self.columns, row).ok_or_else(unexpected)?;
        Ok(true)
    }

    pub(super) fn shape(&self) -> RowShape {
        RowShape(Arc::clone(&self.columns))
    }

    /// Of the row that was read last.
    pub(super) fn packet(&self) -> &[u8] {
        self.packets.current()
    }

    /// For when the rows have ended. Their texts are left out, since they quote values.
    pub(super) async fn take_warnings(&mut self) -> Result<Warnings, Error> {
        let count = usize::from(std::mem::take(&mut self.warnings));
        if count == 0 {
            return Ok(Warnings::default());
        }
        // Closing it first could clear them.
        let statement = self.statement.take();
        let listed = self.query("SHOW WARNINGS").await;
        (self.statement, self.warnings) = (statement, 0);
        let listed = listed?;
        let is_note = |row: &&Row| field::<String>(row, &["Level"]).is_some_and(|it| it == "Note");
        let codes = listed.iter().filter(|row| !is_note(row));
        let codes = codes.map(|row| field(row, &["Code"]).unwrap_or(0)).collect();
        Ok(Warnings { codes, has_unlisted: count > listed.len() })
    }

    /// Sends a command, and reads its answer up to the first row, if it has any.
    pub(super) async fn run(&mut self, command: &[u8]) -> Result<(), Error> {
        self.send(command).await?;
        self.begin_result().await
    }

    async fn begin_result(&mut self) -> Result<(), Error> {
        let count = ParseBuf(self.next_packet().await?).checked_eat_lenenc_int();
        // An `OK` reads as no columns.
        self.columns = self.definitions(count.ok_or_else(unexpected)?).await?.into();
        if self.columns.is_empty() {
            self.answer = AnswerState::Ended;
        }
        Ok(())
    }

    /// For a command whose answer never ends.
    pub(super) async fn stream(mut self, command: &[u8]) -> Result<Packets, Error> {
        self.send(command).await?;
        Ok(std::mem::replace(&mut self.packets, Packets::new(tokio::io::empty())))
    }

    pub(super) async fn close(mut self) -> Result<(), Error> {
        self.send(&[Command::COM_QUIT as u8]).await
    }

    async fn send(&mut self, command: &[u8]) -> Result<(), Error> {
        if std::mem::replace(&mut self.answer, AnswerState::Midway) == AnswerState::Midway
            || self.packets.has_queued()
        {
            return Err(DriverError::ConnectionClosed.into());
        }
        if let Some(id) = self.statement.take() {
            let close = [&[Command::COM_STMT_CLOSE as u8][..], &id.to_le_bytes()].concat();
            self.packets.command(&close).await?;
        }
        Ok(self.packets.command(command).await?)
    }

    async fn definitions(&mut self, count: u64) -> Result<Vec<Column>, Error> {
        let mut columns = Vec::new();
        for _ in 0..count {
            columns.push(ParseBuf(self.next_packet().await?).parse(())?);
        }
        if count == 0 || is_end(self.next_packet().await?) {
            Ok(columns)
        } else {
            Err(unexpected())
        }
    }

    #[inline]
    async fn next_packet_is_row(&mut self) -> Result<bool, Error> {
        if self.answer == AnswerState::Midway && is_end(self.next_packet().await?) {
            let [_, low, high, ..] = *self.packets.current() else { return Err(unexpected()) };
            (self.answer, self.warnings) = (AnswerState::Ended, u16::from_le_bytes([low, high]));
        }
        match self.answer {
            AnswerState::Failed => Err(unexpected()),
            answer => Ok(answer == AnswerState::Midway),
        }
    }

    /// A failure ends the answer, wherever in it it comes.
    #[inline]
    async fn next_packet(&mut self) -> Result<&[u8], Error> {
        unless_failure(self.packets.next().await?)
            .inspect_err(|_| self.answer = AnswerState::Failed)
    }
}

/// Says goodbye if that needs no waiting, so that the server does not count an aborted client.
impl Drop for Direct {
    fn drop(&mut self) {
        let _ = self.send(&[Command::COM_QUIT as u8]).now_or_never();
    }
}

/// What a packet of a stream means that does not begin with [`OK`]: its end, or an error.
pub(super) fn ending(packet: &[u8]) -> Result<(), Error> {
    if is_end(unless_failure(packet)?) { Ok(()) } else { Err(unexpected()) }
}

pub(super) fn bytes_of(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}

#[inline]
fn unless_failure(packet: &[u8]) -> Result<&[u8], Error> {
    let [FAILURE, low, high, ref rest @ ..] = *packet else { return Ok(packet) };
    // A server that refuses before its greeting names no state.
    let (state, message) =
        rest.strip_prefix(b"#").and_then(|rest| rest.split_at_checked(5)).unwrap_or((b"", rest));
    let [state, message] = [state, message].map(|text| String::from_utf8_lossy(text).into_owned());
    Err(Error::Server(ServerError { code: u16::from_le_bytes([low, high]), message, state }))
}

/// A row that begins with this byte is longer.
fn is_end(packet: &[u8]) -> bool {
    packet.first() == Some(&END) && packet.len() < 9
}

pub(super) fn unexpected() -> Error {
    DriverError::UnexpectedPacket { payload: Vec::new() }.into()
}

#[cfg(test)]
mod tests {
    use futures_executor::block_on;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[test]
    fn rows_that_the_server_broke_off_never_seem_to_end_and_a_command_may_follow() {
        const BROKEN_OFF: &[u8] = b"\x05\0\0\0\xff\x25\x05no";
        const DONE: &[u8] = b"\x07\0\0\x01\0\0\0\x02\0\0\0";
        let (ours, mut theirs) = duplex(1000);
        let mut direct = Direct::over(Packets::new(ours));
        direct.answer = AnswerState::Midway;
        block_on(async {
            theirs.write_all(&[BROKEN_OFF, DONE].concat()).await.unwrap();
            assert!(matches!(direct.next_row(&mut Vec::new()).await, Err(Error::Server(_))));
            assert!(direct.next_row(&mut Vec::new()).await.is_err());
            assert!(direct.query("DO 0").await.unwrap().is_empty());
        });
    }

    #[test]
    fn queued_statements_get_their_own_answers_though_neither_side_has_room() {
        const REFUSED: &[u8] = b"\x05\0\0\x01\xff\x25\x05no";
        const DONE: &[u8] = b"\x07\0\0\x01\0\0\0\x02\0\0\0";
        let (ours, mut theirs) = duplex(4);
        let mut direct = Direct::over(Packets::new(ours));
        let serve = async {
            for _ in 0..100 {
                let mut command = [0; 9];
                theirs.read_exact(&mut command).await.unwrap();
                theirs.write_all(if command[8] == b'0' { REFUSED } else { DONE }).await.unwrap();
            }
        };
        let ask = async {
            (0..100).for_each(|number| direct.queue_query(&format!("DO {}", number % 3)));
            for number in 0..100 {
                assert_eq!(direct.queued_rows().await.is_err(), number % 3 == 0);
            }
            direct.queue_query("DO 1");
            assert!(direct.query("DO 2").await.is_err(), "it would get the other's answer");
        };
        block_on(futures_util::future::join(serve, ask));
    }

    #[test]
    fn a_procedures_later_results_do_not_pass_for_the_next_answer() {
        const MORE_FOLLOWS: &[u8] = b"\xfe\0\0\x0a\0";
        const DONE: &[u8] = b"\0\0\0\x02\0\0\0";
        let column = bytes_of(&Column::new(mysql_common::constants::ColumnType::MYSQL_TYPE_STRING));
        let result = |row| [&b"\x01"[..], &column, MORE_FOLLOWS, row, MORE_FOLLOWS];
        let call = [&result(b"\x01a")[..], &result(b"\x01b"), &[DONE]].concat();
        let (ours, mut theirs) = duplex(1000);
        let mut direct = Direct::over(Packets::new(ours));
        block_on(async {
            for (number, packet) in (1..).zip(call).chain([(1, DONE)]) {
                theirs
                    .write_all(&[&[packet.len() as u8, 0, 0, number], packet].concat())
                    .await
                    .unwrap();
            }
            let rows = direct.query("CALL p()").await.unwrap();
            assert_eq!(Vec::from_iter(rows.into_iter().map(Row::unwrap)), [[Value::from("a")]]);
            assert!(direct.query("DO 0").await.unwrap().is_empty());
        });
    }
}
