//! Takes a stream's bytes from its socket and decrypts them, in a task of its own.
//!
//! That is more than half of what reading a binlog costs, and none of it can go to the pool.

use std::io;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::stream::poll_fn;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use super::packets::{READ_BYTES, Socket};
use crate::threads::spawn;

/// As much as has arrived is handed over at a time, up to this.
const PIECE_BYTES: usize = 4 * READ_BYTES;
const WAITING_PIECES: usize = 4;

/// The task runs where this is called. Dropping the outcome ends it, and nothing can be sent on that.
pub(super) fn apart(socket: Box<dyn Socket>) -> impl Socket {
    let (sender, mut pieces) = mpsc::channel(WAITING_PIECES);
    let task = spawn(receive(socket, sender));
    let pieces = poll_fn(move |context| {
        let _ends_with_the_stream = &task;
        pieces.poll_recv(context)
    });
    tokio::io::join(StreamReader::new(pieces), tokio::io::sink())
}

async fn receive(mut socket: Box<dyn Socket>, sender: mpsc::Sender<io::Result<Bytes>>) {
    let mut buffer = BytesMut::new();
    while let Ok(room) = sender.reserve().await {
        buffer.reserve(PIECE_BYTES);
        let mut outcome = Some(socket.read_buf(&mut buffer).await);
        // TLS gives one record at a time.
        while matches!(outcome, Some(Ok(1..))) && buffer.len() + READ_BYTES <= PIECE_BYTES {
            outcome = socket.read_buf(&mut buffer).now_or_never();
        }
        if !buffer.is_empty() {
            room.send(Ok(buffer.split().freeze()));
        }
        match outcome {
            None | Some(Ok(1..)) => {}
            Some(Ok(0)) => return,
            Some(Err(error)) => return drop(sender.send(Err(error)).await),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn all_bytes_come_before_the_end_or_the_error() {
        let bytes = Vec::from_iter((0..9 * PIECE_BYTES + 5).map(|at| (at % 251) as u8));
        for error in [None, Some(io::ErrorKind::ConnectionReset)] {
            let parts = bytes.chunks(1000).map(|part| Ok(Bytes::copy_from_slice(part)));
            let parts = Vec::from_iter(parts.chain(error.map(|it| Err(io::Error::from(it)))));
            let socket = StreamReader::new(futures_util::stream::iter(parts));
            let mut received = Vec::new();
            let mut stream = apart(Box::new(tokio::io::join(socket, tokio::io::sink())));
            let outcome = stream.read_to_end(&mut received).await;
            assert_eq!((outcome.err().map(|it| it.kind()), received == bytes), (error, true));
        }
    }

    #[tokio::test]
    async fn a_byte_waits_for_no_other_and_dropping_the_stream_closes_the_socket() {
        let (mut server, socket) = tokio::io::duplex(8);
        let mut stream = apart(Box::new(socket));
        let exchange = async {
            server.write_all(&[7]).await.unwrap();
            assert_eq!(stream.read_u8().await.unwrap(), 7);
            drop(stream);
            server.read(&mut [0]).await.unwrap()
        };
        assert_eq!(tokio::time::timeout(Duration::from_secs(60), exchange).await, Ok(0));
    }
}
