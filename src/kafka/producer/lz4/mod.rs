//! Writes an lz4 frame block by block. The crate's own writer would copy every byte once more.

mod choice;
mod quick;

use std::cell::RefCell;

use bytes::Bytes;
use choice::{Encoders, Trials};

/// A frame of independent blocks of 64 KiB without checksums, which is what Kafka's own clients write.
const FRAME_START: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
const FRAME_END: [u8; 4] = [0; 4];
pub(super) const BLOCK_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = 4;
/// In a block's length: its bytes are stored as they are.
const STORED: u32 = 1 << 31;

/// The first blocks of a frame.
///
/// Invariant: the first one saves more than the framing of full blocks can cost, and each short one
/// saves its own. So the frame will be smaller than its content, whatever follows.
pub(super) struct Blocks {
    /// The producer's number for the topic that the frame goes to.
    topic: usize,
    list: Vec<Bytes>,
    pub plain_bytes: usize,
    pub packed_bytes: usize,
    first_saved_too_little: bool,
}

impl Blocks {
    pub(super) fn for_topic(topic: usize) -> Self {
        let (list, plain_bytes, packed_bytes) = Default::default();
        Self { topic, list, plain_bytes, packed_bytes, first_saved_too_little: false }
    }

    pub(super) fn can_take(&self, plain: &[u8]) -> bool {
        plain.len() >= BLOCK_BYTES && !self.first_saved_too_little
    }

    pub(super) fn start_of_frame(&self) -> impl Iterator<Item = Bytes> {
        [Bytes::from_static(&FRAME_START)].into_iter().chain(self.list.iter().cloned())
    }
}

thread_local! {
    /// They take 100 KiB, which is too much for each of many pipelines.
    static ENCODERS: RefCell<Encoders> = RefCell::new(Encoders::new());
}

#[derive(Default)]
pub(super) struct Lz4(Trials);

impl Lz4 {
    /// Moves the full blocks of `plain` to `blocks`. The frame's content will be `most_bytes` at most.
    pub(super) fn take_blocks(
        &mut self,
        plain: &mut Vec<u8>,
        blocks: &mut Blocks,
        most_bytes: usize,
    ) {
        if plain.chunks_exact(BLOCK_BYTES).all(|block| self.take_block(block, blocks, most_bytes)) {
            plain.drain(..plain.len() / BLOCK_BYTES * BLOCK_BYTES);
        } else {
            blocks.first_saved_too_little = true;
        }
    }

    /// Adds at most a block's bytes to `blocks`, unless that would break their invariant. Only a first
    /// block or a short one can.
    pub(super) fn take_block(
        &mut self,
        plain: &[u8],
        blocks: &mut Blocks,
        most_bytes: usize,
    ) -> bool {
        let mut packed = Vec::new();
        self.write_block(plain, blocks.topic, &mut packed);
        let framing =
            FRAME_START.len() + LENGTH_BYTES * most_bytes.div_ceil(BLOCK_BYTES) + FRAME_END.len();
        let saves_enough = match blocks.list.is_empty() {
            true => packed.len() + framing <= plain.len(),
            false => packed.len() <= plain.len() || plain.len() == BLOCK_BYTES,
        };
        if saves_enough {
            blocks.plain_bytes += plain.len();
            blocks.packed_bytes += packed.len();
            blocks.list.push(packed.into());
        }
        saves_enough
    }

    /// Writes what follows `blocks`.
    pub(super) fn end_frame(&mut self, blocks: &Blocks, plain: &[u8], into: &mut Vec<u8>) {
        plain.chunks(BLOCK_BYTES).for_each(|block| self.write_block(block, blocks.topic, into));
        into.extend(FRAME_END);
    }

    fn write_block(&mut self, block: &[u8], topic: usize, into: &mut Vec<u8>) {
        ENCODERS.with_borrow_mut(|encoders| {
            let packed = encoders.compress(block, &mut self.0, topic);
            let (flag, bytes) = packed.map_or((STORED, block), |it| (0, it));
            into.reserve(LENGTH_BYTES + bytes.len());
            into.extend((flag | bytes.len() as u32).to_le_bytes());
            into.extend_from_slice(bytes);
        });
    }
}
