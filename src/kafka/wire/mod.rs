//! Connections to brokers, for producing and fetching. They read the user's properties as librdkafka does.

mod answer;
mod any_broker;
mod connection;
mod dialer;
mod link;
mod pool;
mod question;
mod sasl;
mod watch;

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaRespErr;

use super::client::LoginRefusal;
use crate::config::Address;
use crate::model::Fault;
use crate::tls;

pub(super) use answer::{AnswerField, BrokerAnswer};
pub(super) use any_broker::AnyBroker;
pub(super) use dialer::Dialer;
pub(super) use link::{Condition, Link, Pending};
pub(super) use question::{InVersion, Question};
pub(super) use watch::Watch;

/// As opposed to a consumer group's coordinator.
pub(super) const TRANSACTION_KEY: i8 = 1;
/// Why a request got no answer. Unless it was never sent, the broker may still carry it out.
#[derive(Clone, Debug)]
pub(super) struct RequestError {
    pub code: Code,
    pub reason: String,
    login: Option<LoginRefusal>,
    /// Why there was no token or ticket to log in with.
    credentials: Option<Box<Fault>>,
}

impl RequestError {
    pub(super) fn new(code: Code, reason: impl ToString) -> Self {
        Self { code, reason: reason.to_string(), login: None, credentials: None }
    }

    fn without_credentials(fault: Fault) -> Self {
        Self {
            credentials: Some(fault.clone().into()),
            ..Self::new(Code::Authentication, fault.what)
        }
    }

    fn refused(login: LoginRefusal, reason: impl ToString) -> Self {
        Self { login: Some(login), ..Self::new(Code::Authentication, reason) }
    }

    fn in_transport(reason: impl ToString) -> Self {
        Self::new(Code::BrokerTransportFailure, reason)
    }

    fn is_timeout(&self) -> bool {
        self.code == Code::OperationTimedOut
    }
}

impl From<std::io::Error> for RequestError {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{TimedOut, UnexpectedEof, WouldBlock};
        match error.kind() {
            _ if tls::is_client_untrusted(&error) => {
                Self::refused(LoginRefusal::OurCertificate, &error)
            }
            UnexpectedEof => Self::in_transport("disconnected"),
            WouldBlock | TimedOut => Self::new(Code::OperationTimedOut, "timed out"),
            _ => Self::in_transport(&error),
        }
    }
}

/// A broker's, as an answer gives it.
pub(super) fn address(host: &str, port: i32) -> Option<Address> {
    Some(Address { host: host.to_owned(), port: port.try_into().ok()? })
}

/// An error code in a broker's answer.
pub(super) fn code(number: i16) -> Code {
    // Below -1 are librdkafka's own codes, which no broker may claim.
    RDKafkaRespErr::try_from(i32::from(number.max(-1))).map_or(Code::Unknown, Code::from)
}
