//! MySQL's protocol, on every connection.
//!
//! The client library keeps its packets to itself, and copies each event and each row several
//! times, which costs about as much as encoding it. It also lacks some ways to log in. Its types of
//! rows and errors are still used.

mod login;
mod packets;
mod plugins;
mod prepared;
mod receiving;
mod rows;

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::FutureExt;
use mysql_async::{DriverError, Error, Row, ServerError};
use mysql_common::constants::{Command, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::Column;
use mysql_common::proto::MySerialize;

pub(super) use packets::{Packets, Socket};
pub(crate) use rows::{RowShape, SelectedRows};

use super::errors::Doing;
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
    /// For each queued statement, whether it is a setting, whose answer nobody asks for.
    queued: VecDeque<bool>,
    /// The id of the statement that was prepared last, and those guessed for the queued ones.
    last_statement: u32,
    guesses: VecDeque<u32>,
    /// How many the server counted at the end of the last rows.
    warnings: u16,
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
        let (queued, guesses) = Default::default();
        Self { packets, columns, answer, queued, last_statement: 0, guesses, warnings: 0 }
    }

    /// `sql` must be one statement. Of a procedure's results, this gives the first.
    pub(super) async fn query(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        self.run(&[&[Command::COM_QUERY as u8], sql.as_bytes()].concat()).await?;
        self.text_rows().await
    }

    /// Sends a statement without waiting for the answers to earlier ones. Nothing may be sent in
    /// another way until [`Self::queued_rows`] has been called for each.
    pub(super) fn queue_query(&mut self, sql: &str) {
        self.queue(Command::COM_QUERY, sql.as_bytes(), false);
    }

    /// Sends a `SET` with the next statement, which fails if this does.
    pub(super) fn queue_setting(&mut self, sql: &str) {
        self.queue(Command::COM_QUERY, sql.as_bytes(), true);
    }

    fn queue(&mut self, command: Command, body: &[u8], is_setting: bool) {
        self.packets.queue(&[&[command as u8], body].concat(), true);
        self.queued.push_back(is_setting);
    }

    /// Resolves once the answer to a queued statement has begun to arrive. Cancel-safe.
    pub(super) async fn await_answer(&mut self) -> Result<(), Error> {
        Ok(self.packets.await_bytes().await?)
    }

    /// The answer to the oldest statement that is queued.
    pub(super) async fn queued_rows(&mut self) -> Result<Vec<Row>, Error> {
        self.turn_to_answer().await?;
        self.begin_result().await?;
        self.text_rows().await
    }

    async fn turn_to_answer(&mut self) -> Result<(), Error> {
        self.pass_settings().await?;
        self.pop_queued()
    }

    async fn pass_settings(&mut self) -> Result<(), Error> {
        while self.queued.front() == Some(&true) {
            self.pop_queued()?;
            // Every later answer would be taken for another statement's.
            self.begin_result().await.inspect_err(|_| self.answer = AnswerState::Midway)?;
        }
        Ok(())
    }

    fn pop_queued(&mut self) -> Result<(), Error> {
        let before = std::mem::replace(&mut self.answer, AnswerState::Midway);
        self.queued.pop_front();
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
        self.pass_settings().await?;
        if std::mem::replace(&mut self.answer, AnswerState::Midway) == AnswerState::Midway
            || !self.queued.is_empty()
        {
            return Err(DriverError::ConnectionClosed.into());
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
    use mysql_async::Value;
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
            assert!(matches!(direct.next_packet_is_row().await, Err(Error::Server(_))));
            assert!(direct.next_packet_is_row().await.is_err());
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
