//! An encoder of lz4 blocks that looks for matches only at quotes and commas.
//!
//! In JSON records most of what repeats has one of those in it, and is found from there in both
//! directions. The usual encoder spends most of its time inside ids and hashes, where it finds
//! nothing. What repeats inside one long text, this one misses.

use wide::u8x32;

const LANES: usize = 32;
const SHORTEST_MATCH: usize = 4;
/// A length from this on goes on after the token.
const LONG: usize = 15;
/// No match begins in so many last bytes. That leaves room to read whole vectors, and to end in
/// the twelve plain bytes that the format asks for.
const TAIL_BYTES: usize = LANES + 16;
const HASH_BITS: u32 = 12;
/// Enough to tell most member names apart, and too few to reach the value after a short one.
const SHORT_HASH_BYTES: u32 = 6;

/// By hash, where such bytes were last seen. An entry may be of an earlier block, so each is only a
/// guess, which the bytes must bear out.
type Seen = Box<[u16; 1 << HASH_BITS]>;

pub(super) struct Quick {
    short: Seen,
    /// Of two words. It finds a value that repeats with its name, as most of an update's do.
    long: Seen,
}

impl Quick {
    pub(super) fn new() -> Self {
        Self { short: Box::new([0; _]), long: Box::new([0; _]) }
    }

    /// Gives the length written. `block` must be 64 KiB at most, which keeps each distance within
    /// two bytes, and `out` as long as the crate's `get_maximum_output_size` of that.
    pub(super) fn compress(&mut self, block: &[u8], out: &mut [u8]) -> usize {
        let limit = block.len().saturating_sub(TAIL_BYTES);
        let mut out = Sequences { bytes: out, length: 0 };
        let (mut unwritten, mut from) = (0, 0);
        while let Some(mark) = next_mark(block, from, limit) {
            let Some(distance) = self.distance_to_match(block, mark) else {
                from = mark + 1;
                continue;
            };
            let end = end_of_match(block, mark, distance, limit);
            let start = start_of_match(block, mark, distance, unwritten);
            let extra = end - start - SHORTEST_MATCH;
            out.put_literals(&block[unwritten..], start - unwritten, extra);
            out.put_match(distance, extra);
            (unwritten, from) = (end, end);
        }
        out.put_literals(&block[unwritten..], block.len() - unwritten, 0);
        out.length
    }

    #[inline(always)]
    fn distance_to_match(&mut self, block: &[u8], mark: usize) -> Option<usize> {
        let (word, next) = (word_at(block, mark), word_at(block, mark + 8));
        let swap = |seen: &mut Seen, key: u64| {
            usize::from(std::mem::replace(
                &mut seen[(mix(key) >> (64 - HASH_BITS)) as usize],
                mark as u16,
            ))
        };
        let long = swap(&mut self.long, mix(word) ^ next);
        let short = swap(&mut self.short, word << (64 - 8 * SHORT_HASH_BYTES));
        let guess = if long < mark && word_at(block, long) == word { long } else { short };
        (guess < mark && word_at(block, guess) as u32 == word as u32).then(|| mark - guess)
    }
}

#[inline(always)]
fn next_mark(block: &[u8], mut from: usize, limit: usize) -> Option<usize> {
    while from < limit {
        let bytes = vector_at(block, from);
        let marks = bytes.simd_eq(u8x32::splat(b'"')) | bytes.simd_eq(u8x32::splat(b','));
        match marks.to_bitmask() {
            0 => from += LANES,
            bits => return Some(from + bits.trailing_zeros() as usize).filter(|&at| at < limit),
        }
    }
    None
}

/// It stops short of the block's first word, which is cheaper than looking at single bytes.
#[inline(always)]
fn start_of_match(block: &[u8], mut start: usize, distance: usize, earliest: usize) -> usize {
    while start >= distance + 8 {
        let differences = word_at(block, start - 8) ^ word_at(block, start - 8 - distance);
        start = earliest.max(start - differences.leading_zeros() as usize / 8);
        if differences != 0 || start == earliest {
            break;
        }
    }
    start
}

#[inline(always)]
fn end_of_match(block: &[u8], mut end: usize, distance: usize, limit: usize) -> usize {
    while end < limit {
        match !vector_at(block, end).simd_eq(vector_at(block, end - distance)).to_bitmask() {
            0 => end += LANES,
            differences => return end + differences.trailing_zeros() as usize,
        }
    }
    end
}

#[inline(always)]
fn vector_at(block: &[u8], at: usize) -> u8x32 {
    u8x32::from_array(array_at(block, at))
}

#[inline(always)]
fn word_at(block: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(array_at(block, at))
}

#[inline(always)]
fn array_at<const N: usize>(block: &[u8], at: usize) -> [u8; N] {
    let mut array = [0; N];
    array.copy_from_slice(&block[at..at + N]);
    array
}

#[inline(always)]
fn mix(word: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    word.wrapping_mul(GOLDEN_RATIO)
}

/// Each is a token with two lengths, bytes as they are, and the distance to a match. The last one
/// has no match. `extra` is by how much a match exceeds the shortest.
struct Sequences<'a> {
    bytes: &'a mut [u8],
    length: usize,
}

impl Sequences<'_> {
    /// They are the first `count` of `rest`.
    #[inline(always)]
    fn put_literals(&mut self, rest: &[u8], count: usize, extra: usize) {
        self.put(&[(count.min(LONG) << 4 | extra.min(LONG)) as u8]);
        match rest.first_chunk::<16>() {
            // A copy of a fixed size needs no call. What it writes too much is written over.
            Some(chunk) if count < LONG => {
                self.put(chunk);
                self.length -= chunk.len() - count;
            }
            _ => {
                self.put_rest_of_length(count);
                self.put(&rest[..count]);
            }
        }
    }

    #[inline(always)]
    fn put_match(&mut self, distance: usize, extra: usize) {
        self.put(&(distance as u16).to_le_bytes());
        self.put_rest_of_length(extra);
    }

    #[inline(always)]
    fn put_rest_of_length(&mut self, length: usize) {
        let Some(mut rest) = length.checked_sub(LONG) else { return };
        while rest >= 255 {
            self.put(&[255]);
            rest -= 255;
        }
        self.put(&[rest as u8]);
    }

    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        self.bytes[self.length..self.length + bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::{c_char, c_int};

    use lz4_flex::block::{decompress, get_maximum_output_size};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::BLOCK_BYTES;
    use super::*;

    /// The reference decoder, which brokers use and librdkafka brings along. Unlike the crate's, it
    /// insists on how a block must end.
    #[allow(unsafe_code)]
    fn as_brokers_read(packed: &[u8], length: usize) -> Option<Vec<u8>> {
        unsafe extern "C" {
            fn LZ4_decompress_safe(
                from: *const c_char,
                to: *mut c_char,
                _: c_int,
                _: c_int,
            ) -> c_int;
        }
        let mut plain = vec![0; length];
        let (from, to) = (packed.as_ptr().cast(), plain.as_mut_ptr().cast());
        // SAFETY: it stays within the two buffers, which come with their lengths.
        let written = unsafe { LZ4_decompress_safe(from, to, packed.len() as _, length as _) };
        (written == length as c_int).then_some(plain)
    }

    /// Gives the compressed length.
    fn round_trip(quick: &mut Quick, block: &[u8]) -> usize {
        let mut out = vec![0xaa; get_maximum_output_size(BLOCK_BYTES)];
        let length = quick.compress(block, &mut out);
        assert!(decompress(&out[..length], block.len()).unwrap() == block);
        assert!(as_brokers_read(&out[..length], block.len()).unwrap() == block);
        length
    }

    fn piece() -> impl Strategy<Value = Vec<u8>> {
        prop_oneof![
            vec(proptest::sample::select(&b"\",a"[..]), 0..20),
            vec(any::<u8>(), 0..600),
            (any::<u8>(), 0..3000_usize).prop_map(|(byte, count)| vec![byte; count]),
        ]
    }

    proptest! {
        #[test]
        fn blocks_in_a_row_read_back(
            pieces in vec(piece(), 1..12),
            blocks in vec(vec(any::<proptest::sample::Index>(), 0..200), 1..4),
        ) {
            let mut quick = Quick::new();
            for picks in blocks {
                let parts = Vec::from_iter(picks.iter().map(|pick| &pick.get(&pieces)[..]));
                let block = parts.concat();
                round_trip(&mut quick, &block[..block.len().min(BLOCK_BYTES)]);
            }
        }
    }

    #[test]
    fn every_length_of_literals_and_of_a_match_reads_back() {
        let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(b'0'..)).take(600));
        for length in 0..noise.len() {
            let text = [b"\"name", &noise[..length]].concat();
            for tail in [0, 1, 12, TAIL_BYTES - 1, TAIL_BYTES + 1] {
                let block = [&text, &b"<"[..], &text, &vec![b'>'; tail]].concat();
                let packed = round_trip(&mut Quick::new(), &block);
                assert!(length < 200 || packed < text.len() + tail + TAIL_BYTES + 16, "{length}");
            }
        }
    }

    #[test]
    fn of_two_earlier_values_of_a_member_the_equal_one_is_found() {
        let random = &mut fastrand::Rng::with_seed(1);
        let [first, second] = [(); 2].map(|()| {
            format!(r#""member":{}"#, String::from_iter((0..500).map(|_| random.digit(10))))
        });
        let tail = " ".repeat(TAIL_BYTES);
        let packed = |block: String| round_trip(&mut Quick::new(), block.as_bytes());
        let both = packed(format!("{first}{second}{tail}"));
        assert!(packed(format!("{first}{second}{first}{tail}")) < both + 20);
    }

    #[test]
    fn a_full_block_reads_back_from_the_longest_match_and_the_longest_distance() {
        assert!(round_trip(&mut Quick::new(), &[b'"'; BLOCK_BYTES]) < 400);
        let (mut block, name) = (vec![b'x'; BLOCK_BYTES], b"\"a name that comes twice\"");
        let once = round_trip(&mut Quick::new(), &block);
        for at in [0, BLOCK_BYTES - TAIL_BYTES - 1] {
            block[at..][..name.len()].copy_from_slice(name);
        }
        assert!(round_trip(&mut Quick::new(), &block) < once);
    }
}
