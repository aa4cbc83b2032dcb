//! Compresses the records of a batch.

use std::cell::RefCell;
use std::io::{self, Write};

use bytes::Bytes;
use flate2::write::GzEncoder;

use super::lz4::{self, Lz4};
use crate::config::Compression;

/// A buffer that grew past this for one large record is not kept.
const KEPT_BYTES: usize = 2 << 20;

/// Fewer bytes compress too badly by themselves.
const SHORTEST_BLOCK: usize = 8 << 10;

/// Kafka's numbers for compressions.
pub(super) const UNCOMPRESSED: i16 = 0;
pub(super) const ZSTD: i16 = 4;

fn number_of(compression: Compression) -> i16 {
    match compression {
        Compression::None => UNCOMPRESSED,
        Compression::Gzip => 1,
        Compression::Snappy => 2,
        Compression::Lz4 => 3,
        Compression::Zstd => ZSTD,
    }
}

/// The next to try, of which it warns. Old brokers lack zstd, and Event Hubs takes gzip at most.
pub(crate) fn codec_after_refusal(refused: Compression) -> Option<Compression> {
    let next = match refused {
        Compression::Zstd => Compression::Lz4,
        Compression::Lz4 | Compression::Snappy => Compression::Gzip,
        Compression::Gzip => Compression::None,
        Compression::None => return None,
    };
    tracing::warn!(
        fix = "nothing. To spare each start this, set the compression that Kafka takes",
        "Kafka refuses the compression {refused}, so batches are sent with {next}"
    );
    Some(next)
}

/// The records of a batch, of which the first may be compressed already.
pub(super) struct BatchBody {
    ahead: lz4::Blocks,
    pub rest: Vec<u8>,
}

impl BatchBody {
    pub(super) fn new(topic: usize) -> Self {
        Self { ahead: lz4::Blocks::for_topic(topic), rest: Vec::new() }
    }

    /// Before compression.
    pub(super) fn len(&self) -> usize {
        self.ahead.plain_bytes + self.rest.len()
    }

    /// The memory that it holds. A buffer that grew with its bytes is at least half full, and counts
    /// as those; one that was reused, or has given up blocks, may be much larger.
    pub(super) fn weight(&self) -> usize {
        match self.ahead.packed_bytes {
            0 => self.rest.len().max(self.rest.capacity() / 2),
            packed => packed + self.rest.capacity(),
        }
    }

    /// Frees most of a buffer that is mostly empty, and tells whether it was.
    pub(super) fn trim(&mut self) -> bool {
        let is_mostly_empty = self.rest.capacity() / 4 > self.rest.len();
        if is_mostly_empty {
            self.rest = self.rest.to_vec();
        }
        is_mostly_empty
    }
}

pub(super) struct Compressor {
    pub compression: Compression,
    /// Only gzip and zstd have levels.
    level: Option<u32>,
    packed: Vec<u8>,
    lz4: Lz4,
}

impl Compressor {
    pub(super) fn new(compression: Compression, level: Option<u32>) -> Self {
        Self { compression, level, packed: Vec::new(), lz4: Lz4::default() }
    }

    /// With the same settings.
    pub(super) fn another(&self) -> Self {
        Self::new(self.compression, self.level)
    }

    pub(super) fn number(&self) -> i16 {
        number_of(self.compression)
    }

    pub(super) fn give_up_codec(&mut self) {
        self.compression = codec_after_refusal(self.compression).unwrap_or(Compression::None);
    }

    /// Compresses what it can while that is still in the core's cache. The body will not grow
    /// past `most_bytes`.
    #[inline]
    pub(super) fn pack_ahead(&mut self, body: &mut BatchBody, most_bytes: usize) {
        if self.compression == Compression::Lz4 && body.ahead.can_take(&body.rest) {
            self.lz4.take_blocks(&mut body.rest, &mut body.ahead, most_bytes);
        }
    }

    /// Compresses all of a small body, so that it can wait for more in less memory. Gives its buffer
    /// back, with those bytes, if it did.
    pub(super) fn squeeze(&mut self, body: &mut BatchBody, most_bytes: usize) -> Option<Vec<u8>> {
        let is_worth_it = body.rest.len() >= SHORTEST_BLOCK && body.len() < lz4::BLOCK_BYTES;
        if self.compression != Compression::Lz4 || !is_worth_it {
            return None;
        }
        self.lz4
            .take_block(&body.rest, &mut body.ahead, most_bytes)
            .then(|| std::mem::take(&mut body.rest))
    }

    /// Gives Kafka's number for the compression, and the bytes to send, in parts. Records that do not
    /// get smaller are left as they are, so that a batch that fits its topic's limit stays within it.
    pub(super) fn pack(&mut self, body: &BatchBody) -> (i16, Vec<Bytes>) {
        let (rest, mut parts) = (&body.rest[..], Vec::new());
        self.packed.clear();
        self.packed.shrink_to(KEPT_BYTES);
        // The body may have been begun before lz4 was given up.
        let compression =
            if body.ahead.plain_bytes > 0 { Compression::Lz4 } else { self.compression };
        let outcome = match compression {
            Compression::None => return (UNCOMPRESSED, vec![Bytes::copy_from_slice(rest)]),
            Compression::Gzip => self.gzip(rest),
            Compression::Snappy => self.snappy(rest),
            Compression::Lz4 => {
                parts.extend(body.ahead.start_of_frame());
                self.lz4.end_frame(&body.ahead, rest, &mut self.packed);
                Ok(())
            }
            Compression::Zstd => self.zstd(rest),
        };
        let length = parts.iter().map(Bytes::len).sum::<usize>() + self.packed.len();
        // Once blocks were packed ahead, `rest` is not all of the records, and the frame is smaller.
        if body.ahead.plain_bytes > 0 || outcome.is_ok() && length < rest.len() {
            parts.push(Bytes::copy_from_slice(&self.packed));
            (number_of(compression), parts)
        } else {
            (UNCOMPRESSED, vec![Bytes::copy_from_slice(rest)])
        }
    }

    pub(super) fn free_buffers(&mut self) {
        *self = self.another();
    }

    fn gzip(&mut self, records: &[u8]) -> io::Result<()> {
        let level = self.level.map(|level| flate2::Compression::new(level.min(9)));
        let mut encoder = GzEncoder::new(&mut self.packed, level.unwrap_or_default());
        encoder.write_all(records)?;
        encoder.try_finish()
    }

    fn snappy(&mut self, records: &[u8]) -> io::Result<()> {
        self.packed.resize(snap::raw::max_compress_len(records.len()), 0);
        let length = snap::raw::Encoder::new().compress(records, &mut self.packed)?;
        self.packed.truncate(length);
        Ok(())
    }

    fn zstd(&mut self, records: &[u8]) -> io::Result<()> {
        thread_local! {
            /// A context takes a megabyte or more, which is too much for each of many pipelines.
            static ZSTD: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
        }
        self.packed.reserve(zstd::zstd_safe::compress_bound(records.len()));
        ZSTD.with_borrow_mut(|compressor| {
            // Level 0 is zstd's default.
            compressor.set_compression_level(self.level.unwrap_or(0) as i32)?;
            compressor.compress_to_buffer(records, &mut self.packed).map(drop)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn noise(length: usize) -> Vec<u8> {
        Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(length))
    }

    /// As the queues do it, piece by piece.
    fn packed(compression: Compression, records: &[u8], piece: usize) -> (i16, Vec<u8>) {
        let (mut codec, mut body) = (Compressor::new(compression, Some(12)), BatchBody::new(0));
        for piece in records.chunks(piece) {
            body.rest.extend_from_slice(piece);
            codec.pack_ahead(&mut body, records.len());
        }
        assert_eq!(body.len(), records.len());
        let (number, parts) = codec.pack(&body);
        (number, parts.concat())
    }

    fn unpacked(number: i16, mut bytes: Vec<u8>) -> Vec<u8> {
        if number == 3 {
            let frame = std::mem::take(&mut bytes);
            io::copy(&mut lz4_flex::frame::FrameDecoder::new(&*frame), &mut bytes).unwrap();
        }
        bytes
    }

    #[test]
    fn what_does_not_shrink_is_sent_as_it_is() {
        let noise = noise(70_000);
        let all = [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
        for (number, compression) in (1..).zip(all) {
            assert_eq!(packed(compression, &noise, 1000), (0, noise.clone()));
            assert_eq!(packed(compression, &[7; 70_000], 1000).0, number);
        }
    }

    #[test]
    fn lz4_in_pieces_reads_back_and_never_outgrows_the_records() {
        let noise = noise(1 << 20);
        // From a first block that saves nothing to one that saves more than all the framing.
        let zeros = (0..600).step_by(20).chain([65_535, 65_536, 65_537, 1 << 20]);
        for (zeros, piece) in zeros.zip([700, 65_536, 200_000].into_iter().cycle()) {
            for records in [
                [&vec![0; zeros], &noise[zeros..]].concat(),
                [&noise[zeros..], &vec![0; zeros + 5]].concat(),
            ] {
                let (number, bytes) = packed(Compression::Lz4, &records, piece);
                assert!(bytes.len() <= records.len(), "{zeros}");
                assert!(number == 3 || zeros < 1000, "{zeros}");
                assert!(unpacked(number, bytes) == records, "{zeros}");
            }
        }
    }

    proptest! {
        #[test]
        fn lz4_squeezed_at_any_point_reads_back_and_never_outgrows_the_records(
            pieces in vec((0..20_000_usize, 0..150_usize, any::<bool>()), 1..12),
        ) {
            let (mut codec, mut body) = (Compressor::new(Compression::Lz4, None), BatchBody::new(0));
            let most_bytes = pieces.iter().map(|(noisy, zeros, _)| noisy + zeros).sum();
            let mut records = Vec::new();
            for (noisy, zeros, squeezes) in pieces {
                let piece = [vec![0; zeros], noise(noisy)].concat();
                records.extend_from_slice(&piece);
                body.rest.extend(piece);
                codec.pack_ahead(&mut body, most_bytes);
                if squeezes {
                    codec.squeeze(&mut body, most_bytes);
                }
                prop_assert_eq!(body.len(), records.len());
            }
            let (number, parts) = codec.pack(&body);
            let bytes = parts.concat();
            prop_assert!(bytes.len() <= records.len());
            prop_assert!(unpacked(number, bytes) == records);
        }
    }
}
