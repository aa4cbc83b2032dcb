//! The protocol's packets, read in place from one buffer.
//!
//! A packet is a run of frames, each with three bytes of length and one of sequence number. Every
//! frame but the last is as long as a frame can be.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::receiving;
use crate::mysql::connection::LARGEST_PACKET;

const HEADER_BYTES: usize = 4;
const FULL_FRAME: usize = 0xff_ffff;
/// The largest record of TLS. There is always room to read so much.
pub(super) const READ_BYTES: usize = 16 << 10;
const USUAL_BYTES: usize = 4 * READ_BYTES;
/// One huge event must not hold its memory for good.
const KEPT_BYTES: usize = 1 << 20;

pub(in crate::mysql) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// After an error, nothing more may be read or sent.
pub(in crate::mysql) struct Packets {
    stream: Box<dyn Socket>,
    buffer: Vec<u8>,
    /// Of `buffer`: the packet that was taken last, and what came after it.
    current: Range<usize>,
    unread: Range<usize>,
    /// The bytes of the next packet's frames whose successors' headers are cut out already.
    joined: usize,
    sequence: u8,
    /// Commands that were queued, until the stream has taken and flushed them.
    unsent: Option<BytesMut>,
    /// For each of those, the sequence number that its answer begins with.
    awaited: VecDeque<u8>,
}

impl Packets {
    pub(in crate::mysql) fn new(stream: impl Socket + 'static) -> Self {
        let (stream, buffer) = (Box::new(stream), vec![0; USUAL_BYTES]);
        let (unsent, awaited) = (None, VecDeque::new());
        Self {
            stream,
            buffer,
            current: 0..0,
            unread: 0..0,
            joined: 0,
            sequence: 0,
            unsent,
            awaited,
        }
    }

    /// Goes on over what `wrap` makes of the stream.
    pub(super) async fn wrapped<
        S: Socket + 'static,
        E: From<io::Error>,
        F: Future<Output = Result<S, E>>,
    >(
        self,
        wrap: impl FnOnce(Box<dyn Socket>) -> F,
    ) -> Result<Self, E> {
        // They would pass for bytes that came under the wrapping's protection.
        if !self.unread.is_empty() {
            return Err(io::Error::other("an unexpected packet arrived").into());
        }
        Ok(Self { stream: Box::new(wrap(self.stream).await?), ..self })
    }

    /// Has a task on this thread receive all further bytes. Nothing can be sent any more.
    pub(in crate::mysql) fn received_apart(self) -> Self {
        Self { stream: Box::new(receiving::apart(self.stream)), ..self }
    }

    /// It lasts until more is read.
    #[inline]
    pub(in crate::mysql) fn current(&self) -> &[u8] {
        &self.buffer[self.current.clone()]
    }

    /// Makes the next packet the current one, if all of it has arrived.
    #[inline]
    pub(in crate::mysql) fn advance(&mut self) -> io::Result<bool> {
        loop {
            let unread = &self.buffer[self.unread.clone()];
            let Some((header, rest)) = unread.split_first_chunk() else { return Ok(false) };
            let frame = length_in(header);
            if header[3] != self.sequence {
                return Err(io::Error::other("packets arrived out of order"));
            }
            let length = self.joined + frame;
            if frame < FULL_FRAME {
                if rest.len() < length {
                    return Ok(false);
                }
                let start = self.unread.start + HEADER_BYTES;
                (self.current, self.unread.start) = (start..start + length, start + length);
                (self.joined, self.sequence) = (0, self.sequence.wrapping_add(1));
                return Ok(true);
            }
            if rest.len() < length + HEADER_BYTES {
                return Ok(false);
            }
            self.join(length)?;
        }
    }

    /// Cuts out the header that follows the packet's first `length` bytes, and puts it in front.
    #[cold]
    fn join(&mut self, length: usize) -> io::Result<()> {
        if length > LARGEST_PACKET {
            return Err(io::Error::other("a packet is larger than the protocol's 1 GiB"));
        }
        let Range { start, end } = self.unread;
        let header = start + HEADER_BYTES + length;
        self.buffer.copy_within(header..header + HEADER_BYTES, start);
        self.buffer.copy_within(header + HEADER_BYTES..end, header);
        self.unread.end -= HEADER_BYTES;
        (self.joined, self.sequence) = (length, self.sequence.wrapping_add(1));
        Ok(())
    }

    /// Takes in more bytes, for when [`Self::advance`] has found too few.
    pub(in crate::mysql) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        self.make_room();
        let mut room = ReadBuf::new(&mut self.buffer[self.unread.end..]);
        ready!(Pin::new(&mut self.stream).poll_read(context, &mut room))?;
        self.unread.end += room.filled().len();
        Poll::Ready(match room.filled() {
            [] => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "connection closed")),
            _ => Ok(()),
        })
    }

    fn make_room(&mut self) {
        self.current = 0..0;
        // Once for each packet at most, since it stays at the front until it is whole.
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
            if self.buffer.len() > KEPT_BYTES.max(self.unread.end) {
                self.buffer.truncate(KEPT_BYTES.max(self.unread.end));
                self.buffer.shrink_to_fit();
            }
        }
        if self.buffer.len() < self.unread.end + READ_BYTES {
            self.buffer.resize(self.unread.end + USUAL_BYTES, 0);
        }
    }

    #[inline]
    pub(super) async fn next(&mut self) -> io::Result<&[u8]> {
        while !self.advance()? {
            poll_fn(|context| {
                self.write_queued(context)?;
                self.poll_read(context)
            })
            .await?;
        }
        Ok(self.current())
    }

    /// Has a command sent while earlier answers are read. Writing never keeps us from reading, so
    /// no number of commands can block both sides.
    pub(super) fn queue(&mut self, command: &[u8], has_answer: bool) {
        let (unsent, mut sequence) = (self.unsent.get_or_insert_default(), 0_u8);
        for frame in frames(command) {
            unsent.extend_from_slice(&header_of(frame, sequence));
            unsent.extend_from_slice(frame);
            sequence = sequence.wrapping_add(1);
        }
        self.awaited.extend(has_answer.then_some(sequence));
    }

    /// Writes as much as the stream takes now.
    fn write_queued(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        let Some(unsent) = &mut self.unsent else { return Ok(()) };
        while !unsent.is_empty() {
            match Pin::new(&mut self.stream).poll_write(context, unsent)? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(written) => unsent.advance(written),
                Poll::Pending => return Ok(()),
            }
        }
        if Pin::new(&mut self.stream).poll_flush(context)?.is_ready() {
            self.unsent = None;
        }
        Ok(())
    }

    /// Resolves once some bytes are unread. Cancel-safe.
    pub(super) async fn await_bytes(&mut self) -> io::Result<()> {
        poll_fn(|context| {
            self.write_queued(context)?;
            if self.unread.is_empty() { self.poll_read(context) } else { Poll::Ready(Ok(())) }
        })
        .await
    }

    /// Of the next packet, once the frame that is being read has arrived.
    #[inline]
    pub(super) fn first_byte(&self) -> Option<u8> {
        let (header, rest) = self.buffer[self.unread.clone()].split_first_chunk()?;
        rest.get(..self.joined + length_in(header))?.first().copied()
    }

    /// Goes on to the answer to the oldest queued command. Tells whether there is one.
    pub(super) fn turn_to_answer(&mut self) -> bool {
        self.awaited.pop_front().inspect(|&first| self.sequence = first).is_some()
    }

    /// Begins an exchange.
    pub(super) async fn command(&mut self, packet: &[u8]) -> io::Result<()> {
        if let Some(unsent) = self.unsent.take() {
            self.stream.write_all(&unsent).await?;
        }
        self.sequence = 0;
        self.send(packet).await
    }

    pub(super) async fn send(&mut self, packet: &[u8]) -> io::Result<()> {
        for frame in frames(packet) {
            let header = header_of(frame, self.sequence);
            self.sequence = self.sequence.wrapping_add(1);
            self.stream.write_all(&[&header, frame].concat()).await?;
        }
        self.stream.flush().await
    }
}

fn frames(packet: &[u8]) -> impl Iterator<Item = &[u8]> {
    packet.chunks(FULL_FRAME).chain(packet.len().is_multiple_of(FULL_FRAME).then_some(&[][..]))
}

fn header_of(frame: &[u8], sequence: u8) -> [u8; HEADER_BYTES] {
    (frame.len() as u32 | u32::from(sequence) << 24).to_le_bytes()
}

#[inline]
fn length_in(header: &[u8; HEADER_BYTES]) -> usize {
    u32::from_le_bytes(*header) as usize & FULL_FRAME
}

#[cfg(test)]
mod tests {
    use futures_executor::block_on;
    use futures_util::future::join;
    use mysql_common::proto::codec::PacketCodec;
    use tokio::io::{AsyncReadExt, duplex};

    use super::*;

    const SIZES: [usize; 12] = [
        0,
        1,
        READ_BYTES,
        70_000,
        FULL_FRAME - 1,
        3,
        FULL_FRAME,
        FULL_FRAME + 1,
        2 * FULL_FRAME,
        2 * FULL_FRAME + 70_000,
        9,
        USUAL_BYTES,
    ];

    fn packet(size: usize) -> Vec<u8> {
        let mut bytes =
            Vec::from_iter((0..251).map(|byte| byte ^ size as u8)).repeat(size / 251 + 1);
        bytes.truncate(size);
        bytes
    }

    /// As the client library frames them.
    fn framed(sizes: &[usize]) -> BytesMut {
        let (mut codec, mut bytes) = (PacketCodec::default(), BytesMut::new());
        codec.max_allowed_packet = LARGEST_PACKET;
        sizes.iter().for_each(|&size| codec.encode(&mut &*packet(size), &mut bytes).unwrap());
        bytes
    }

    fn reading<T>(bytes: &[u8], piece: usize, read: impl AsyncFnOnce(Packets) -> T) -> T {
        let (ours, mut theirs) = duplex(piece);
        block_on(join(read(Packets::new(ours)), async move { theirs.write_all(bytes).await })).0
    }

    #[test]
    fn packets_come_back_whole_however_their_bytes_arrive() {
        let many = Vec::from_iter(0..600);
        for (sizes, piece) in [(&SIZES[..], 4099), (&SIZES, 1 << 27), (&many, 1), (&many, 1 << 20)]
        {
            reading(&framed(sizes), piece, async |mut packets| {
                for &size in sizes {
                    assert!(packets.next().await.unwrap() == packet(size), "{size} by {piece}");
                }
                assert_eq!(packets.next().await.unwrap_err().to_string(), "connection closed");
                assert!(packets.buffer.capacity() <= KEPT_BYTES);
            });
        }
    }

    #[test]
    fn packets_are_sent_in_the_frames_that_the_library_writes() {
        let ((ours, mut theirs), mut sent) = (duplex(1 << 20), Vec::new());
        let send = async {
            let mut packets = Packets::new(ours);
            for size in SIZES {
                packets.send(&packet(size)).await.unwrap();
            }
        };
        block_on(join(send, theirs.read_to_end(&mut sent))).1.unwrap();
        assert!(sent == framed(&SIZES));
    }

    #[test]
    fn a_missing_packet_or_a_missing_end_is_an_error() {
        let bytes = framed(&[5, 5, 5]);
        let gap = [&bytes[..9], &bytes[18..]].concat();
        for (bytes, reason) in [(&gap[..], "out of order"), (&bytes[..17], "connection closed")] {
            reading(bytes, 64, async |mut packets| {
                assert_eq!(packets.next().await.unwrap(), packet(5));
                assert!(packets.next().await.unwrap_err().to_string().contains(reason));
            });
        }
    }

    #[test]
    fn what_arrived_before_a_wrapping_is_not_read_after_it() {
        reading(&framed(&[5, 5]), 64, async |mut packets| {
            packets.next().await.unwrap();
            assert!(packets.wrapped(async |stream| io::Result::Ok(stream)).await.is_err());
        });
    }
}
