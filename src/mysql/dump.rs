//! Asks for the binlog, on a connection that then does nothing but receive it.

use mysql_async::from_row_opt;
use mysql_common::packets::ComRegisterSlave;
use mysql_common::packets::binlog_request::BinlogRequest;

use super::Server;
use super::connection::{QUERY_PATIENCE, SESSION};
use super::direct::{Direct, Packets, bytes_of, unexpected};
use super::errors::READING_THE_LOG;
use super::server::VARIABLES;
use crate::model::Fault;

/// Each packet from now on is an event after an `OK`, or else ends the stream. `session` is run
/// first, and `name` is the host that the server lists this replica under.
pub(super) async fn open(
    server: &Server,
    session: &str,
    name: &str,
    request: BinlogRequest<'_>,
) -> Result<Packets, Fault> {
    let (endpoint, settings) = (&server.endpoint, &server.endpoint.settings);
    let mut direct = Direct::open(endpoint).await?;

    // Without that word about checksums, the server refuses to send events that have one.
    let statements = [SESSION, session, "SET @master_binlog_checksum='ALL'"];
    let introduce = async {
        for statement in statements {
            direct.query(statement).await?;
        }
        let rows = direct.query(VARIABLES).await?.into_iter();
        rows.map(|row| from_row_opt(row).map_err(|_| unexpected())).collect()
    };
    let patience = settings.timeout.saturating_mul(QUERY_PATIENCE);
    let shown = endpoint.within(patience, "cannot set up the session", introduce).await?;
    server.require_same(&Server::described_by(endpoint.clone(), shown))?;

    let ask = async {
        let replica = ComRegisterSlave::new(request.server_id()).with_hostname(name.as_bytes());
        direct.run(&bytes_of(&replica)).await?;
        direct.stream(&bytes_of(&request.as_cmd())).await
    };
    endpoint.within(settings.timeout, READING_THE_LOG, ask).await
}
