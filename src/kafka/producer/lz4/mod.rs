//! Writes an lz4 frame block by block. The crate's own writer would copy every byte once more.

mod choice;
mod quick;

use choice::Encoders;

/// A frame of independent blocks of 64 KiB without checksums, which is what Kafka's own clients write.
const FRAME_START: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
const FRAME_END: [u8; 4] = [0; 4];
const BLOCK_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = 4;
/// In a block's length: its bytes are stored as they are.
const STORED: u32 = 1 << 31;

/// The first blocks of a frame, all of them full.
///
/// Invariant: the first one saves more than all framing can cost, so the frame will be smaller
/// than its content, whatever follows.
pub(super) struct Blocks {
    /// The producer's number for the topic that the frame goes to.
    topic: usize,
    list: Vec<Vec<u8>>,
    first_saved_too_little: bool,
}

impl Blocks {
    pub(super) fn for_topic(topic: usize) -> Self {
        Self { topic, list: Vec::new(), first_saved_too_little: false }
    }

    pub(super) fn plain_bytes(&self) -> usize {
        self.list.len() * BLOCK_BYTES
    }

    pub(super) fn can_take(&self, plain: &[u8]) -> bool {
        plain.len() >= BLOCK_BYTES && !self.first_saved_too_little
    }

    pub(super) fn start_of_frame(&self) -> impl Iterator<Item = &[u8]> {
        [&FRAME_START[..]].into_iter().chain(self.list.iter().map(Vec::as_slice))
    }
}

pub(super) struct Lz4(Encoders);

impl Lz4 {
    pub(super) fn new() -> Self {
        Self(Encoders::new())
    }

    /// Moves the full blocks of `plain` to `blocks`. The frame's content will be `most_bytes` at most.
    pub(super) fn take_blocks(
        &mut self,
        plain: &mut Vec<u8>,
        blocks: &mut Blocks,
        most_bytes: usize,
    ) {
        let framing =
            FRAME_START.len() + LENGTH_BYTES * most_bytes.div_ceil(BLOCK_BYTES) + FRAME_END.len();
        for block in plain.chunks_exact(BLOCK_BYTES) {
            let mut packed = Vec::new();
            self.write_block(block, blocks.topic, &mut packed);
            if blocks.list.is_empty() && packed.len() + framing > BLOCK_BYTES {
                blocks.first_saved_too_little = true;
                return;
            }
            blocks.list.push(packed);
        }
        plain.drain(..plain.len() / BLOCK_BYTES * BLOCK_BYTES);
    }

    /// Writes what follows `blocks`.
    pub(super) fn end_frame(&mut self, blocks: &Blocks, plain: &[u8], into: &mut Vec<u8>) {
        plain.chunks(BLOCK_BYTES).for_each(|block| self.write_block(block, blocks.topic, into));
        into.extend(FRAME_END);
    }

    fn write_block(&mut self, block: &[u8], topic: usize, into: &mut Vec<u8>) {
        let (flag, bytes) = self.0.compress(block, topic).map_or((STORED, block), |it| (0, it));
        into.reserve(LENGTH_BYTES + bytes.len());
        into.extend((flag | bytes.len() as u32).to_le_bytes());
        into.extend_from_slice(bytes);
    }
}
