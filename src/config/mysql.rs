//! The section `[mysql]`.

use std::path::PathBuf;
use std::time::Duration;

use super::kind::choice;
use super::reader::KeyReader;
use super::{Address, Secret, TlsFiles};
use crate::identity::Identity;
use crate::model::Fault;

/// Who a pipeline is to MySQL.
#[derive(Clone, Debug)]
pub(crate) struct Registration {
    pub identity: Identity,
    pub server_id: u32,
    pub server_id_source: ServerIdSource,
}

impl Registration {
    pub(super) fn read(file: &KeyReader, identity: Identity) -> Result<Self, Fault> {
        let (server_id, server_id_source) = match file.optional("mysql.server_id")? {
            Some(server_id) => (server_id, ServerIdSource::Configured),
            None => (identity.derived_server_id(), ServerIdSource::Derived),
        };
        Ok(Self { identity, server_id, server_id_source })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mysql {
    /// Never empty. With a socket, there is one, which has its path as the host.
    pub hosts: Vec<Address>,
    pub socket: Option<PathBuf>,
    pub user: String,
    pub password: Secret,
    /// In place of the password.
    pub aws_iam: Option<super::AwsIam>,
    pub server_id: u32,
    pub server_id_source: ServerIdSource,
    pub ssl_mode: SslMode,
    pub tls: TlsFiles,
    pub resume_by: ResumeBy,
    /// Whether the log is read with the statements behind its rows.
    pub reads_queries: bool,
    pub timeout: Duration,
    pub connect_for: Duration,
}

impl Mysql {
    pub(super) fn read(file: &KeyReader, identity: &Identity) -> Result<Self, Fault> {
        let port = file.get("mysql.port")?;
        let registration = Registration::read(file, identity.clone())?;
        let socket: Option<PathBuf> = file.optional("mysql.socket")?;
        let hosts = match &socket {
            Some(path) => vec![Address { host: path.display().to_string(), port: 0 }],
            None => file.list("mysql.host", |text| Address::parse(text, port))?,
        };
        let mysql = Self {
            hosts,
            socket,
            user: file.get("mysql.user")?,
            password: file.secret("mysql.password")?,
            aws_iam: super::AwsIam::read(file, port)?,
            server_id: registration.server_id,
            server_id_source: registration.server_id_source,
            ssl_mode: file.get("mysql.ssl_mode")?,
            tls: TlsFiles::read(file, "mysql")?,
            resume_by: file.get("mysql.resume_by")?,
            reads_queries: file.get("records.include_query")?,
            timeout: file.get("mysql.timeout")?,
            connect_for: file.get("mysql.connect_for")?,
        };
        if mysql.aws_iam.is_some() && !mysql.verifies_server() {
            let fix = "set ssl_mode = \"verify-identity\", and ssl_ca to RDS's authorities, which \
                       Amazon publishes as global-bundle.pem";
            return Err(file.fault(
                "mysql.auth",
                "would send a token to a server that TLS has not verified",
                fix,
            ));
        }
        Ok(mysql)
    }

    /// Whether TLS proves who the server is. Anyone can have a certificate from the system's
    /// authorities, so those prove nothing without the name.
    pub(crate) fn verifies_server(&self) -> bool {
        match self.ssl_mode {
            SslMode::Disabled | SslMode::Preferred => false,
            SslMode::Required | SslMode::VerifyCa => self.tls.names_authorities(),
            SslMode::VerifyIdentity => true,
        }
    }
}

choice!(ServerIdSource: Derived, Configured);
choice!(SslMode: Disabled, Preferred, Required, VerifyCa, VerifyIdentity);
choice!(ResumeBy: Gtid, File);
