//! Asks for the binlog, on a connection that then does nothing but receive it.

use mysql_common::packets::ComRegisterSlave;
use mysql_common::packets::binlog_request::BinlogRequest;

use super::Server;
use super::direct::{Packets, bytes_of};
use super::errors::Doing;
use crate::model::Fault;
use crate::threads::spawn_receiving;

/// In `COM_BINLOG_DUMP`. The library clears this flag, which only MariaDB has.
const FLAGS_AT: usize = 5;
const SEND_ANNOTATE_ROWS: u8 = 2;

/// Each packet from now on is an event after an `OK`, or else ends the stream. `session` is run
/// first, and `name` is the host that the server lists this replica under.
pub(super) async fn open(
    server: &Server,
    session: String,
    name: String,
    request: BinlogRequest<'static>,
) -> Result<Packets, Fault> {
    // A socket is watched by the threads on which it was opened.
    let server = server.clone();
    spawn_receiving(async move { ask(&server, &session, &name, request).await })?.await?
}

async fn ask(
    server: &Server,
    session: &str,
    name: &str,
    request: BinlogRequest<'_>,
) -> Result<Packets, Fault> {
    let (endpoint, settings) = (&server.endpoint, &server.endpoint.settings);
    let connect = || async { server.admit(endpoint.connect().await?).await };
    let mut connection = server.wait_for_connection(connect).await?;
    // Without that word about checksums, the server refuses to send events that have one.
    connection.run(&format!("{session}, @master_binlog_checksum = 'ALL'")).await?;
    let mut direct = connection.into_direct();
    let register = async {
        let replica = ComRegisterSlave::new(request.server_id()).with_hostname(name.as_bytes());
        direct.run(&bytes_of(&replica)).await?;
        let mut command = bytes_of(&request.as_cmd());
        if settings.reads_queries && server.version.is_mariadb() {
            command[FLAGS_AT] |= SEND_ANNOTATE_ROWS;
        }
        direct.stream(&command).await
    };
    endpoint.within(settings.timeout, Doing::ReadingLog, register).await
}
