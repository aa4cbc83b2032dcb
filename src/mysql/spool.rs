//! Holds a transaction's events until it is known to be committed: in memory, and on disk past a
//! bound.
//!
//! The file has no name, so nothing outlives the process. Nothing needs to: the binlog has it all.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::binlog::{HeldEvent, Spill, Transaction};
use crate::config::Pipeline;
use crate::model::Fault;

/// So much is read back at a time, unless one event is larger.
const BLOCK_BYTES: usize = 256 << 10;
/// Less is not worth giving back.
const SMALL_BYTES: usize = 1 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SpoolSettings {
    pub memory_bytes: usize,
    pub directory: PathBuf,
}

impl SpoolSettings {
    pub(crate) fn of(config: &Pipeline) -> Self {
        // /tmp is often memory itself.
        let on_disk = Some(Path::new("/var/tmp"))
            .filter(|path| std::env::var_os("TMPDIR").is_none() && path.is_dir());
        let directory = config.capture.spill_dir.as_deref().or(on_disk);
        Self {
            memory_bytes: config.kafka.buffer / 4,
            directory: directory.map_or_else(std::env::temp_dir, PathBuf::from),
        }
    }

    pub(crate) fn try_directory(&self) -> Result<(), Fault> {
        self.create_file().map(drop)
    }

    /// The same transaction with its events on disk. They must be in memory.
    pub(crate) fn spill(&self, mut transaction: Transaction) -> Result<Transaction, Fault> {
        let mut spool = Spool { file: Some(self.create_file()?), ..Spool::new(self.clone()) };
        spool.finish(&mut transaction).map(|()| transaction)
    }

    fn create_file(&self) -> Result<SpillFile, Fault> {
        let file = tempfile::tempfile_in(&self.directory).map_err(|error| self.fault(&error))?;
        Ok(SpillFile { settings: self.clone(), file, bytes: 0 })
    }

    fn fault(&self, error: &io::Error) -> Fault {
        Fault::refused(
            format!(
                "cannot hold a large transaction in {} until it commits: {error}",
                self.directory.display()
            ),
            "set [capture] spill_dir to a writable folder with room for the largest transaction",
        )
    }
}

pub(super) struct Spool {
    settings: SpoolSettings,
    /// The older events of the transaction being read, once there were too many.
    file: Option<SpillFile>,
    /// The bytes of the last two transactions that had any. The smaller is reserved for the next.
    last_sizes: [usize; 2],
}

impl Spool {
    pub(super) fn new(settings: SpoolSettings) -> Self {
        Self { settings, file: None, last_sizes: [0; 2] }
    }

    pub(super) fn clear(&mut self, transaction: &mut Transaction) {
        (self.file, transaction.spill, transaction.event_count) = (None, None, 0);
        transaction.events.clear();
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        event: &HeldEvent<'_>,
        to: &mut Transaction,
    ) -> Result<(), Fault> {
        to.event_count += 1;
        if to.events.len() + event.body.len() <= self.settings.memory_bytes {
            if to.events.is_empty() {
                to.events.reserve(self.last_sizes[0].min(self.last_sizes[1]));
            }
            event.write(&mut to.events);
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(self.settings.create_file()?),
        };
        to.events.extend_from_slice(&event.header());
        file.append(&to.events)?;
        to.events.clear();
        file.append(event.body)
    }

    /// Leaves the events either all in memory or all on disk.
    #[inline]
    pub(super) fn finish(&mut self, transaction: &mut Transaction) -> Result<(), Fault> {
        if let Some(mut file) = self.file.take() {
            file.append(&std::mem::take(&mut transaction.events))?;
            transaction.spill = Some(Arc::new(file));
        } else if !transaction.events.is_empty() {
            let size = transaction.events.len();
            self.last_sizes = [self.last_sizes[1], size];
            // Those who keep transactions count their lengths.
            if transaction.events.capacity() > 2 * size.max(SMALL_BYTES) {
                transaction.events.shrink_to_fit();
            }
        }
        Ok(())
    }
}

struct SpillFile {
    settings: SpoolSettings,
    file: File,
    bytes: u64,
}

impl SpillFile {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.bytes += bytes.len() as u64;
        self.file.write_all(bytes).map_err(|error| self.settings.fault(&error))
    }

    fn read_block(&self, offset: u64) -> io::Result<Vec<u8>> {
        let mut block = vec![0; BLOCK_BYTES.min(self.bytes.saturating_sub(offset) as usize)];
        self.file.read_exact_at(&mut block, offset)?;
        let first = HeldEvent::size_of_first(&block).ok_or(io::ErrorKind::UnexpectedEof)?;
        if first > block.len() {
            block = vec![0; first];
            self.file.read_exact_at(&mut block, offset)?;
        }
        let mut rest = block.as_slice();
        while HeldEvent::take(&mut rest).is_some() {}
        block.truncate(block.len() - rest.len());
        Ok(block)
    }
}

impl Spill for SpillFile {
    fn read(&self, offset: u64) -> Result<Vec<u8>, Fault> {
        self.read_block(offset).map_err(|error| self.settings.fault(&error))
    }
}

/// A transaction's events in blocks, for [`HeldEvent::take`].
pub(super) fn blocks(transaction: &Transaction) -> impl Iterator<Item = Result<Vec<u8>, Fault>> {
    let (mut offset, mut left) = (0, transaction.event_count);
    std::iter::from_fn(move || {
        let read = |spill: &Arc<dyn Spill>| spill.read(offset);
        let block = (left > 0).then(|| {
            transaction.spill.as_ref().map_or_else(|| Ok(transaction.events.clone()), read)
        })?;
        let mut rest = block.as_deref().unwrap_or_default();
        offset += rest.len() as u64;
        left -= std::iter::from_fn(|| HeldEvent::take(&mut rest)).count() as u64;
        Some(block)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Place, ServerVersion};

    fn spool_with(bodies: &[Vec<u8>], settings: SpoolSettings) -> Result<Transaction, Fault> {
        let mut spool = Spool::new(settings);
        let mut transaction =
            Transaction::empty(Place::start_of(""), ServerVersion::parse("8.4.0"));
        for (offset, body) in (0..).zip(bodies) {
            spool.push(&HeldEvent { kind: 30, timestamp: 9, offset, body }, &mut transaction)?;
        }
        spool.finish(&mut transaction).map(|()| transaction)
    }

    #[test]
    fn events_come_back_in_order_from_disk_and_from_memory() {
        let lengths = [3, 0, 90, 500, BLOCK_BYTES - 700, 200, BLOCK_BYTES + 1, 7, 60, 1];
        let bodies: Vec<Vec<u8>> = lengths.map(|length| vec![length as u8; length]).into();
        let settings =
            |memory_bytes| SpoolSettings { memory_bytes, directory: std::env::temp_dir() };
        let [large, small] = [100, usize::MAX].map(|it| spool_with(&bodies, settings(it)).unwrap());
        let moved = settings(0).spill(small.clone()).unwrap();
        for (transaction, is_on_disk) in [(large, true), (small, false), (moved, true)] {
            assert_eq!(transaction.spill.is_some(), is_on_disk);
            let mut found = Vec::new();
            for block in blocks(&transaction) {
                let block = block.unwrap();
                let mut rest = block.as_slice();
                while let Some(HeldEvent { kind, timestamp, offset, body }) =
                    HeldEvent::take(&mut rest)
                {
                    assert_eq!((kind, timestamp, offset), (30, 9, found.len() as u64));
                    found.push(body.to_vec());
                }
            }
            assert!(found == bodies);
        }
    }

    #[test]
    fn a_folder_that_cannot_be_written_is_named_with_the_setting() {
        let settings = SpoolSettings { memory_bytes: 1, directory: "/no/such/folder".into() };
        let fault = spool_with(&[b"row".to_vec()], settings).err().unwrap();
        assert!(
            fault.what.contains("/no/such/folder") && fault.fix.in_general().contains("spill_dir")
        );
    }
}
