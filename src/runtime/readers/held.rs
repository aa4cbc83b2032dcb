//! Holds the rows of a full scan, and gives them back in the order of their hashes.
//!
//! They are kept as the server sent them, in buckets by their hashes' first byte. Past a few MiB
//! they go to an unnamed file, and only the index of one bucket is in memory.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use mysql_common::Value as Selected;

use crate::model::Fault;
use crate::mysql::RowShape;

const MEMORY_BYTES: usize = 4 << 20;

/// Where some bytes are: in the file if there is one, else in their bucket's buffer.
type Span = (u64, usize);

pub(super) struct HeldRows {
    shape: RowShape,
    packets: Buckets,
    packet: Vec<u8>,
}

impl HeldRows {
    pub(super) fn new(shape: RowShape, directory: PathBuf) -> Self {
        Self { shape, packets: Buckets::new(directory, MEMORY_BYTES), packet: Vec::new() }
    }

    /// Only until the first is asked for.
    pub(super) fn push(&mut self, hash: u128, packet: &[u8]) -> Result<(), Fault> {
        self.packets.push(hash, packet).map_err(|error| self.fault(&error))
    }

    pub(super) fn next_hash(&mut self) -> Result<Option<u128>, Fault> {
        self.packets.next_hash().map_err(|error| self.fault(&error))
    }

    /// Gives the row of [`Self::next_hash`], in place of what `row` holds.
    pub(super) fn pop(&mut self, row: &mut Vec<Selected>) -> Result<(), Fault> {
        let read = self.packets.pop(&mut self.packet);
        read.and_then(|()| self.shape.read(&self.packet, row).map_err(|_| damaged()))
            .map_err(|error| self.fault(&error))
    }

    fn fault(&self, error: &io::Error) -> Fault {
        Fault::refused(
            format!("cannot hold its rows in {}: {error}", self.packets.directory.display()),
            "set [capture] spill_dir to a writable folder with room for the table",
        )
    }
}

#[derive(Default)]
struct Bucket {
    /// Each packet after its hash and its length.
    buffer: Vec<u8>,
    /// The buffers that were written out.
    blocks: Vec<Span>,
}

struct Buckets {
    directory: PathBuf,
    memory_bytes: usize,
    file: Option<File>,
    /// How many bytes are in the file, and how many in the buffers.
    written: u64,
    buffered: usize,
    /// Those that were not opened yet, the last one first.
    buckets: Vec<Bucket>,
    /// The buffer of the open bucket, and its packets that are left, the last one first.
    open: Vec<u8>,
    index: Vec<(u128, Span)>,
}

impl Buckets {
    fn new(directory: PathBuf, memory_bytes: usize) -> Self {
        let (file, written, buffered, open, index) = Default::default();
        let buckets = (0..=u8::MAX).map(|_| Bucket::default()).collect();
        Self { directory, memory_bytes, file, written, buffered, buckets, open, index }
    }

    fn push(&mut self, hash: u128, packet: &[u8]) -> io::Result<()> {
        let buffer = &mut self.buckets[usize::from(!hash.to_be_bytes()[0])].buffer;
        for part in [&hash.to_le_bytes()[..], &(packet.len() as u32).to_le_bytes(), packet] {
            buffer.extend_from_slice(part);
            self.buffered += part.len();
        }
        if self.buffered > self.memory_bytes { self.write_out() } else { Ok(()) }
    }

    fn write_out(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.directory)?),
        };
        for bucket in self.buckets.iter_mut().filter(|bucket| !bucket.buffer.is_empty()) {
            let buffer = std::mem::take(&mut bucket.buffer);
            file.write_all(&buffer)?;
            bucket.blocks.push((self.written, buffer.len()));
            self.written += buffer.len() as u64;
        }
        self.buffered = 0;
        Ok(())
    }

    fn next_hash(&mut self) -> io::Result<Option<u128>> {
        if self.file.is_some() && self.buffered > 0 {
            self.write_out()?;
        }
        while self.index.is_empty()
            && let Some(Bucket { buffer, blocks }) = self.buckets.pop()
        {
            add_to_index(0, &buffer, &mut self.index)?;
            self.open = buffer;
            let mut bytes = Vec::new();
            for block in blocks {
                self.read(block, &mut bytes)?;
                add_to_index(block.0, &bytes, &mut self.index)?;
            }
            self.index.sort_unstable_by_key(|&(hash, _)| std::cmp::Reverse(hash));
        }
        Ok(self.index.last().map(|&(hash, _)| hash))
    }

    fn pop(&mut self, packet: &mut Vec<u8>) -> io::Result<()> {
        let (_, extent) = self.index.pop().ok_or_else(damaged)?;
        self.read(extent, packet)
    }

    fn read(&self, (offset, length): Span, bytes: &mut Vec<u8>) -> io::Result<()> {
        bytes.resize(length, 0);
        match &self.file {
            Some(file) => file.read_exact_at(bytes, offset)?,
            None => bytes.copy_from_slice(&self.open[offset as usize..][..length]),
        }
        Ok(())
    }
}

fn add_to_index(offset: u64, block: &[u8], index: &mut Vec<(u128, Span)>) -> io::Result<()> {
    let mut rest = block;
    while let Some((hash, tail)) = rest.split_first_chunk() {
        let (length, tail) = tail.split_first_chunk().ok_or_else(damaged)?;
        let (start, length) = (block.len() - tail.len(), u32::from_le_bytes(*length) as usize);
        index.push((u128::from_le_bytes(*hash), (offset + start as u64, length)));
        rest = tail.get(length..).ok_or_else(damaged)?;
    }
    Ok(())
}

fn damaged() -> io::Error {
    io::Error::other("what was read back is not what was written")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_come_back_whole_and_in_order_from_memory_and_from_disk() {
        for (memory_bytes, is_on_disk) in [(usize::MAX, false), (20_000, true)] {
            let mut random = fastrand::Rng::with_seed(1);
            let mut packets = Buckets::new(std::env::temp_dir(), memory_bytes);
            let row = |_| (random.u128(..), vec![random.u8(..); random.usize(..90)]);
            let mut rows = Vec::from_iter((0..3000).map(row));
            rows.iter().for_each(|(hash, packet)| packets.push(*hash, packet).unwrap());
            rows.sort();
            let mut packet = Vec::new();
            for row in rows {
                let hash = packets.next_hash().unwrap().unwrap();
                packets.pop(&mut packet).unwrap();
                assert_eq!((hash, packet.clone()), row);
            }
            assert_eq!((packets.next_hash().unwrap(), packets.file.is_some()), (None, is_on_disk));
        }
    }
}
