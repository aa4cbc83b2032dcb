//! Asks for the binlog, on a connection that then does nothing but receive it.

use mysql_common::packets::ComRegisterSlave;
use mysql_common::packets::binlog_request::BinlogRequest;

use super::Server;
use super::direct::{Packets, bytes_of};
use super::errors::Doing;
use crate::model::Fault;
use crate::threads::{pool_size, spawn_receiving};

/// One thread that receives and reads keeps so many of the pool busy. To hand the bytes from one
/// thread to another would then only cost CPU time.
const FEW_THREADS: usize = 4;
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
    let server = server.clone();
    let opening = async move { ask(&server, &session, &name, request).await };
    if pool_size() <= FEW_THREADS {
        return opening.await;
    }
    // A socket is watched by the threads on which it was opened.
    spawn_receiving(async { opening.await.map(Packets::received_apart) })?.await?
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
