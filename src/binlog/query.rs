//! Takes a query event apart. The library's reader does not know MariaDB's status variables.

use mysql_common::io::ParseBuf;

use super::kind;
use crate::model::ServerVersion;

/// A logged statement, and the session settings that its meaning depends on.
#[derive(Default)]
pub(crate) struct Query<'a> {
    pub thread: u32,
    /// The code that it failed with after it had done a part of its work, or 0.
    pub error: u16,
    pub database: &'a [u8],
    /// In the client's character set. It may hold credentials.
    pub text: &'a [u8],
    pub sql_mode: u64,
    pub client_collation: Option<u16>,
    pub connection_collation: Option<u16>,
    pub server_collation: Option<u16>,
    /// Logged only where the statement made use of it.
    pub time_zone: Option<&'a [u8]>,
    /// Of the tables that it has opened. Empty where the server does not list them.
    pub databases: Vec<&'a [u8]>,
    explicit_defaults_for_timestamp: Option<bool>,
    options: Option<u32>,
}

impl<'a> Query<'a> {
    pub(crate) fn parse(event_kind: u8, body: &'a [u8]) -> Option<Self> {
        let mut rest = ParseBuf(body);
        let thread = rest.checked_eat_u32_le()?;
        rest.checked_eat(4)?;
        let database_length = rest.checked_eat_u8()?;
        let error = rest.checked_eat_u16_le()?;
        let variables_length = rest.checked_eat_u16_le()?;
        if event_kind == kind::EXECUTE_LOAD_QUERY {
            rest.checked_eat(13)?;
        }
        let variables = rest.checked_eat(variables_length.into())?;
        let database = rest.checked_eat(database_length.into())?;
        rest.checked_eat(1)?;
        let mut query = Self { thread, error, database, text: rest.eat_all(), ..Self::default() };
        let mut variables = ParseBuf(variables);
        while query.read_variable(&mut variables).is_some() {}
        Some(query)
    }

    /// MariaDB keeps it among the session's options, from 10.10 on.
    pub(crate) fn explicit_defaults_for_timestamp(&self, version: ServerVersion) -> Option<bool> {
        let options = self.options.filter(|_| version.is_mariadb() && version.number >= 101_000);
        options.map(|options| options & 1 << 24 != 0).or(self.explicit_defaults_for_timestamp)
    }

    /// Variables carry no length, so reading ends at an unknown one. Ours come before those.
    fn read_variable(&mut self, rest: &mut ParseBuf<'a>) -> Option<()> {
        let mut skipped = 0;
        match rest.checked_eat_u8()? {
            0 => self.options = rest.checked_eat_u32_le(),
            1 => self.sql_mode = rest.checked_eat_u64_le()?,
            4 => {
                self.client_collation = rest.checked_eat_u16_le();
                self.connection_collation = rest.checked_eat_u16_le();
                self.server_collation = rest.checked_eat_u16_le();
            }
            16 => self.explicit_defaults_for_timestamp = Some(rest.checked_eat_u8()? != 0),
            5 => self.time_zone = Some(rest.checked_eat_u8_str()?),
            6 => skipped = rest.checked_eat_u8()?.into(),
            7 | 8 => skipped = 2,
            13 => skipped = 3,
            3 | 10 => skipped = 4,
            9 => skipped = 8,
            11 => {
                rest.checked_eat_u8_str()?;
                rest.checked_eat_u8_str()?;
            }
            12 => {
                // 254 stands for too many databases to list.
                let count =
                    rest.checked_eat_u8().map(|count| if count == 254 { 0 } else { count })?;
                let name = |_| rest.checked_eat(memchr::memchr(0, rest.0)? + 1)?.strip_suffix(&[0]);
                self.databases = (0..count).map(name).collect::<Option<_>>()?;
            }
            // MariaDB's `character_set_collations`, in pairs of numbers.
            131 => skipped = usize::from(rest.checked_eat_u8()?) * 4,
            _ => return None,
        }
        rest.checked_eat(skipped).map(drop)
    }
}
