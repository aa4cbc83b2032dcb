//! Puts the client's and the server's errors into words, with what to do about each.

use std::fmt::{self, Display};
use std::time::Duration;

use mysql_async::{DriverError, Error, IoError, ServerError};

use super::Endpoint;
use super::connection::LOCK_WAIT_TIMEOUT;
use crate::model::{Cause, Fault, Fix, SEE_THE_LOG, Symptom, fix};
use crate::tls;

pub(crate) const NO_PRIVILEGE: u16 = 1227;
/// No such database, or no such table.
pub(super) const GONE: &[u16] = &[1049, 1146];
/// It does not exist, is not visible, or is no table that can be opened.
pub(super) const NOT_READABLE: &[u16] =
    &[1017, 1030, 1033, 1044, 1049, 1142, 1143, 1146, 1168, 1286, 1356, 1812, 1932, 3554];
/// Errors about accounts and about the log quote only names. Any other may quote a row's value.
const QUOTING_NAMES: [u16; 7] = [1044, 1045, 1130, 1142, 1143, 1146, 1236];

/// How to go on when the log that the checkpoint needs is gone.
pub(super) fn start_over() -> Fix {
    fix!(
        "point [mysql] host at a server that has this part of the log. If none has, give up the \
         changes in between with `binwake state set " FILE " --latest`. The next start then repairs \
         the topics; under [repair] enabled = false, `binwake verify " FILE " --repair` does. Or \
         `binwake state reset " FILE "` starts afresh with a new snapshot"
    )
}

const CHECK_THE_SERVER: &str =
    "check that the server is up, and that [mysql] host and port can be reached from here";

/// Why a server's request for the password is not met.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum LoginError {
    #[error(
        "without TLS the password is encrypted with the server's key, and it is too long for that"
    )]
    Unsealable,
    #[error(
        "the server asks for the password in clear text, and TLS has not proven who the server is"
    )]
    Unverified,
    #[error("the account's plugin is {0:?}, which binwake does not have")]
    UnknownPlugin(String),
    #[error("the server asks for more than a password")]
    SecondQuestion,
}

impl LoginError {
    fn fix(&self) -> &'static str {
        match self {
            Self::Unsealable => {
                "set [mysql] ssl_mode = \"required\", or give the account a password of up to 200 bytes"
            }
            Self::Unverified => {
                "set [mysql] ssl_mode = \"verify-identity\", or \"verify-ca\" with ssl_ca or \
                 ssl_truststore. The password was not sent"
            }
            Self::UnknownPlugin(_) => {
                "give the account a login by caching_sha2_password, mysql_native_password, \
                 sha256_password or ed25519, or by a plugin that takes mysql_clear_password"
            }
            Self::SecondQuestion => {
                "give the account a PAM service that asks only for the password"
            }
        }
    }
}

impl From<LoginError> for Error {
    fn from(error: LoginError) -> Self {
        Self::Other(error.into())
    }
}

/// The same code means different things at different times.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Doing<'a> {
    LoggingIn,
    ReadingLog,
    Query(&'a str),
    /// Completes "MySQL at the address: ...".
    Other(&'static str),
}

impl Display for Doing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LoggingIn => f.write_str("cannot log in"),
            Self::ReadingLog => f.write_str("cannot read the binlog"),
            Self::Query(sql) => write!(f, "`{sql:.80}` failed"),
            Self::Other(words) => f.write_str(words),
        }
    }
}

impl Doing<'_> {
    /// A query for rows may hold keys as literals.
    pub(super) fn failed(self, endpoint: &Endpoint, fault: Fault) -> Fault {
        let fault = fault.within(self).within(endpoint);
        match self {
            Self::Query(sql) if sql.starts_with("SELECT ") => {
                fault.redacted_as(format!("{endpoint}: a query failed {SEE_THE_LOG}"))
            }
            _ => fault,
        }
    }
}

/// The causes that share an error code with others.
#[derive(Clone, Copy, PartialEq)]
enum Subcode {
    SameReaderId,
    GtidMode,
    EventTooLarge,
    /// The server's own reading failed for a moment, as when a file is rotated or purged under it.
    ReadFailed,
    /// Of an account. Its other limits count by the hour.
    SessionLimit,
    InitConnect,
}

/// The only place where a server's words are read. Gives the cause that the code leaves open, and
/// where values may begin: the server does not escape what it quotes, so nothing after is safe.
///
/// The server cannot be asked instead. It refuses the login, or the cause is over by then.
fn read_words(error: &ServerError) -> (Option<Subcode>, Option<usize>) {
    let says = |words: &str| error.message.contains(words);
    let subcode = match error.code {
        4052 => Some(Subcode::SameReaderId),
        1236 if says("same server_uuid/server_id") => Some(Subcode::SameReaderId),
        1236 if says("GTID_MODE") => Some(Subcode::GtidMode),
        1236 if says("max_allowed_packet") => Some(Subcode::EventTooLarge),
        1236 if says("net_") || says("Failed on") => Some(Subcode::ReadFailed),
        1226 if says("max_user_connections") => Some(Subcode::SessionLimit),
        1184 if says("init_connect") => Some(Subcode::InitConnect),
        _ => None,
    };
    (subcode, error.message.find(['\'', '"']).filter(|_| !QUOTING_NAMES.contains(&error.code)))
}

pub(super) fn fault(endpoint: &Endpoint, doing: Doing, error: &Error) -> Fault {
    let Endpoint { settings, account, .. } = endpoint;
    let (cause, reason, fix) = match error {
        Error::Server(error) => {
            let mut fault = server_fault(error, doing, (&settings.user, account));
            if error.code == 1045 && doing == Doing::LoggingIn {
                match settings.aws_iam {
                    Some(_) => fault.fix = iam_fix(account).into(),
                    None => fault.fix += settings.password.doubts(),
                }
            }
            return doing.failed(endpoint, fault);
        }
        Error::Other(error) if let Some(error) = error.downcast_ref::<LoginError>() => {
            (Cause::Refused, error.to_string(), error.fix().into())
        }
        Error::Other(error) if tls::is_refusal(&**error) => distrust(error),
        Error::Io(IoError::Io(error)) if tls::is_alert(error) => (
            Cause::Refused,
            format!("TLS failed: {error}"),
            "check that the server's authority signed [mysql] ssl_cert, or the certificate in ssl_keystore".into(),
        ),
        Error::Io(IoError::Io(error)) if settings.socket.is_some() => (
            Cause::Unavailable,
            error.to_string(),
            "check that the server is up, that [mysql] socket is the path in its variable `socket`, \
             and that this user may write to it"
                .into(),
        ),
        Error::Io(IoError::Io(error)) => {
            (Cause::Unavailable, error.to_string(), CHECK_THE_SERVER.into())
        }
        Error::Driver(DriverError::NoClientSslFlagFromServer) => (
            Cause::Refused,
            "the server offers no TLS, which [mysql] ssl_mode requires".into(),
            "give the server a certificate, or set ssl_mode = \"preferred\"".into(),
        ),
        // Its text would quote the packet, which may hold rows.
        Error::Driver(DriverError::UnexpectedPacket { .. }) => {
            (Cause::Unavailable, "an unexpected packet arrived".into(), CHECK_THE_SERVER.into())
        }
        other => (Cause::Unavailable, other.to_string(), CHECK_THE_SERVER.into()),
    };
    let is_locked_out = cause == Cause::Refused && doing == Doing::LoggingIn;
    let symptom = is_locked_out.then_some(Symptom::LoginRefused);
    doing.failed(endpoint, Fault { symptom, ..Fault::new(cause, reason, fix) })
}

pub(super) fn silence(endpoint: &Endpoint, doing: Doing, waited: Duration) -> Fault {
    let timeout = endpoint.settings.timeout;
    let what = format!("nothing arrived for {waited:?} ([mysql] timeout = {timeout:?})");
    let fix = format!("{CHECK_THE_SERVER}; on a slow link, raise [mysql] timeout");
    doing.failed(endpoint, Fault::unavailable(what, fix))
}

/// `why` completes "cannot start from there: ...".
pub(super) fn not_in_log(why: impl Into<String>) -> Fault {
    Fault::refused(why, start_over()).with(Symptom::NotInLog)
}

/// The server has one error number for all that can be wrong with where a stream starts.
pub(super) fn is_about_position(fault: &Fault) -> bool {
    fault.is(Symptom::BadPosition) || fault.is(Symptom::GtidModeChanged)
}

fn server_fault(error: &ServerError, doing: Doing, login: (&str, &str)) -> Fault {
    let (code, (subcode, quote)) = (error.code, read_words(error));
    let (cause, fix) = cause_and_fix(code, subcode, doing, login);
    let symptom = match (code, subcode) {
        (1040 | 1135, _) => Some(Symptom::NoConnection),
        (1203, _) | (_, Some(Subcode::SessionLimit)) => Some(Symptom::AccountFull),
        (LOCK_WAIT_TIMEOUT, _) => Some(Symptom::Locked),
        (1168 | 1814, _) => Some(Symptom::TableUnreadable),
        _ if cause != Cause::Refused => None,
        (_, Some(Subcode::GtidMode)) => Some(Symptom::GtidModeChanged),
        (1236, _) => Some(Symptom::BadPosition),
        // An expired password shows at the first statement.
        _ => (code == 1820 || doing == Doing::LoggingIn).then_some(Symptom::LoginRefused),
    };
    let what = format!("error {code}: {}", error.message);
    let fault = Fault { symptom, ..Fault::new(cause, what, fix) };
    match quote {
        Some(at) => {
            fault.redacted_as(format!("error {code}: {}{SEE_THE_LOG}", &error.message[..at]))
        }
        None => fault,
    }
}

fn iam_fix(account: &str) -> String {
    format!(
        "turn on the database's IAM authentication, make {account} IDENTIFIED WITH AWSAuthenticationPlugin \
         AS 'RDS', and allow the role rds-db:connect for that user. A token also fails if the \
         clock or [mysql] aws_region is wrong, or if host is an alias and aws_host is not set"
    )
}

fn distrust(error: &impl Display) -> (Cause, String, String) {
    let fix = "check that [mysql] ssl_ca or ssl_truststore has the authority that signed the \
               server's certificate, and that for ssl_mode verify-identity the certificate names [mysql] host";
    (Cause::Refused, format!("TLS failed: {error}"), fix.into())
}

fn cause_and_fix(
    code: u16,
    subcode: Option<Subcode>,
    doing: Doing,
    (user, account): (&str, &str),
) -> (Cause, Fix) {
    let refused = |fix: String| (Cause::Refused, fix.into());
    let passing = |fix: &str| (Cause::Unavailable, fix.into());
    match code {
        // A missing replication grant is reported as a wrong password.
        1045 | NO_PRIVILEGE if doing == Doing::ReadingLog => {
            refused(format!("run GRANT REPLICATION SLAVE ON *.* TO {account}"))
        }
        1045 | 1698 => refused(format!(
            "check [mysql] user ({user}) and password, and that the account may log in from this \
             host; one that requires TLS or a certificate needs ssl_mode, and ssl_cert and ssl_key \
             or ssl_keystore"
        )),
        NO_PRIVILEGE => {
            refused(format!("run GRANT REPLICATION CLIENT, REPLICATION SLAVE ON *.* TO {account}"))
        }
        1044 | 1142 | 1143 => {
            refused(format!("run GRANT SELECT ON the captured databases, or on *.*, TO {account}"))
        }
        1129 => refused("run mysqladmin flush-hosts on the server".into()),
        1130 => refused(format!("create the account {account}, or one for this host")),
        1820 | 1862 | 3118 | 3955 | 4150 | 4151 => refused(format!("unlock {account}, or give it a new password")),
        3159 => refused("set [mysql] ssl_mode = \"required\"".into()),
        1236 | 4052 if subcode == Some(Subcode::SameReaderId) => (
            Cause::Evicted,
            "run one copy of each pipeline, and give every other reader of this server another id, \
             or this one with [mysql] server_id"
                .into(),
        ),
        1236 if subcode == Some(Subcode::GtidMode) => refused(
            "gtid_mode was changed before the pipeline had caught up, and the server now withholds the older \
             transactions: run SET GLOBAL gtid_mode = ON_PERMISSIVE (from OFF: OFF_PERMISSIVE) until it has"
                .into(),
        ),
        1236 if subcode == Some(Subcode::EventTooLarge) => {
            refused("raise the server's max_allowed_packet to 1G; if it is there, the file is damaged".into())
        }
        1236 if subcode == Some(Subcode::ReadFailed) => passing(CHECK_THE_SERVER),
        1236 | 1373 | 1945 | 1955 => (Cause::Refused, start_over()),
        1040 => passing("raise the server's max_connections, or run fewer pipelines against it"),
        1203 => passing(&format!(
            "raise the server's max_user_connections, or run ALTER USER {account} WITH \
             MAX_USER_CONNECTIONS and a number: three for each pipeline are enough, and many \
             in one process need far fewer"
        )),
        1226 if subcode == Some(Subcode::SessionLimit) => passing(&format!(
            "run ALTER USER {account} WITH MAX_USER_CONNECTIONS 0, or with a higher number: three \
             for each pipeline are enough, and many in one process need far fewer"
        )),
        1226 => passing(&format!(
            "run ALTER USER {account} WITH MAX_QUERIES_PER_HOUR 0 MAX_UPDATES_PER_HOUR 0 \
             MAX_CONNECTIONS_PER_HOUR 0. Until then the account must wait for the next hour"
        )),
        // Each session turns the limit off, so whatever set it again will do so the next time too.
        1969 | 3024 => refused(format!(
            "binwake turns max_execution_time (on MariaDB, max_statement_time) off for its sessions, \
             and something has set it again: exempt {account} from that proxy's or plugin's rule"
        )),
        1038 => refused("raise the server's sort_buffer_size".into()),
        3 | 1021 | 1026 | 1114 => passing("make room on the server's disk"),
        5 | 23 | 1037 | 1041 | 1135 | 1206 | 1637 | 3015 | 3044 | 3950 | 3985 | 4081 => {
            passing("the server is short of memory, threads or open files: give it more")
        }
        1205 | 1213 | 1412 | 1615 | 1689 | 3177 => passing(
            "another session holds a lock or changes the table. If this lasts, look for it in \
             SHOW PROCESSLIST",
        ),
        1028 | 1317 | 1927 | 3169 | 3782 => passing(&format!(
            "the session was killed. If a job kills long queries, exempt {account} from it"
        )),
        1184 if subcode == Some(Subcode::InitConnect) => refused(format!(
            "correct the server's init_connect, or grant {account} what its statements need"
        )),
        1047 => passing("if this is a Galera node, let it join its cluster"),
        3781 | 3783 | 3796..=3798 => passing("let the member join its group and catch up"),
        3032 | 6400 | 6401 => passing("run SET GLOBAL offline_mode = OFF when the server may be used again"),
        // Starting or shutting down, or the connection was lost or timed out.
        1042 | 1043 | 1053 | 1077..=1080 | 1152 | 1154..=1161 | 1184 | 1297 | 3168 | 4031 => {
            passing(CHECK_THE_SERVER)
        }
        // The 2000s are a client's errors, which a proxy hands on from its own link to the server.
        // ProxySQL and RDS Proxy add the 9000s. Aurora reports a restart as 1105, "unknown error".
        1105 | 2000..=2999 | 9001 | 9002 | 9004 | 9501 => {
            passing("check that the server is up, and that any proxy before it can reach it")
        }
        _ => refused(format!(
            "put right what the server names, then start again. `perror {code}` and the server's \
             error log may say more"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASKING: Doing = Doing::Other("asking");

    fn fault_of(code: u16, message: &str, doing: Doing) -> Fault {
        server_fault(
            &ServerError { code, message: message.into(), state: String::new() },
            doing,
            ("cdc", "'cdc'@'%'"),
        )
    }

    fn judged(code: u16, message: &str, doing: Doing) -> (Cause, Option<Symptom>, String) {
        let Fault { cause, symptom, fix, .. } = fault_of(code, message, doing);
        (cause, symptom, fix.in_general())
    }

    #[test]
    fn the_values_that_a_server_quotes_are_kept_from_the_routes() {
        for (code, message, public) in [
            (1292, "Incorrect value: 'it's'", "Incorrect value: (see the log)"),
            (1045, "Access denied for user 'cdc'", "Access denied for user 'cdc'"),
            (1053, "Server shutdown in progress", "Server shutdown in progress"),
        ] {
            let fault = fault_of(code, message, ASKING);
            assert_eq!(fault.what, format!("error {code}: {message}"));
            assert_eq!(fault.without_row_data(), format!("error {code}: {public}"));
        }
    }

    #[test]
    fn a_limit_is_named_and_is_no_outage() {
        let (full, own) = (Some(Symptom::NoConnection), Some(Symptom::AccountFull));
        for (code, message, cause, symptom, setting) in [
            (1040, "", Cause::Unavailable, full, "max_connections"),
            (1203, "", Cause::Unavailable, own, "max_user_connections"),
            (1226, "the 'max_user_connections'", Cause::Unavailable, own, "MAX_USER_CONN"),
            (1226, "the 'max_questions'", Cause::Unavailable, None, "MAX_QUERIES_PER_HOUR"),
            (3024, "", Cause::Refused, None, "max_execution_time"),
            (9999, "", Cause::Refused, None, "perror 9999"),
        ] {
            let (found, shown, fix) = judged(code, message, ASKING);
            assert_eq!((found, shown), (cause, symptom), "{code}");
            assert!(fix.contains(setting), "{fix}");
        }
    }

    #[test]
    fn what_a_proxy_a_restart_or_overload_gives_is_tried_again() {
        for code in [1043, 1080, 1105, 2002, 2003, 2006, 2013, 3168, 3781, 6400, 9001, 9002, 9501] {
            for doing in [Doing::LoggingIn, Doing::ReadingLog, ASKING] {
                let (cause, symptom, _) = judged(code, "", doing);
                assert_eq!((cause, symptom), (Cause::Unavailable, None), "{code}");
            }
        }
        // ProxySQL's "command not supported".
        assert_eq!(judged(9003, "", ASKING).0, Cause::Refused);
    }

    #[test]
    fn a_missing_grant_is_no_refused_login_though_it_has_its_number() {
        assert_eq!(judged(1045, "", Doing::LoggingIn).1, Some(Symptom::LoginRefused));
        assert_eq!(judged(1045, "", Doing::ReadingLog).1, None);
        assert_eq!(judged(1053, "", Doing::LoggingIn).1, None);
    }
}
