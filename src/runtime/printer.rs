//! Prints records as JSON lines. Other formats are shown as the JSON that they decode to.

use std::io::{self, Write};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::job::Job;
use crate::engine::{Batch, Ended};
use crate::model::{Fault, Record, Records};
use crate::registry::Unpacker;
use crate::state::State;

/// Runs the job for `--stdout`, and cancels `stop` when nobody reads any more.
pub(crate) async fn run_to_stdout(job: &Job, stop: &CancellationToken) -> Result<Ended, Fault> {
    let schemas = Arc::default();
    let mut unpacker = Unpacker::new(Arc::clone(&schemas), &job.settings.config);
    let print =
        |batch: &Batch, topics: &[String]| match print(&batch.records, topics, &mut unpacker) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                stop.cancel();
                Ok(())
            }
            Err(error) => Err(Fault::refused(
                format!("cannot write to standard output: {error}"),
                "send it to a place that has room and may be written",
            )),
        };
    job.run_locally(State::default(), schemas, Box::new(print)).await
}

fn print(records: &Records, topics: &[String], unpacker: &mut Unpacker) -> io::Result<()> {
    let mut lines = Vec::with_capacity(records.bytes.len() * 2);
    for record in &records.list {
        write_line(&topics[record.topic.0 as usize], records, record, unpacker, &mut lines)?;
    }
    io::stdout().lock().write_all(&lines)
}

fn write_line(
    topic: &str,
    records: &Records,
    record: &Record,
    unpacker: &mut Unpacker,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    write!(out, r#"{{"topic":"{topic}""#)?;
    for (is_key, bytes) in [(true, records.key(record)), (false, records.value(record))] {
        let shown =
            bytes.map(|it| unpacker.readable(it, is_key)).transpose().map_err(io::Error::other)?;
        out.extend_from_slice(if is_key { br#","key":"# } else { br#","value":"# });
        out.extend_from_slice(shown.as_deref().unwrap_or(b"null"));
    }
    out.extend_from_slice(br#","headers":{"#);
    for (index, (name, value)) in records.headers(record).enumerate() {
        out.extend_from_slice(if index == 0 { b"" } else { b"," });
        serde_json::to_writer(&mut *out, &String::from_utf8_lossy(name))?;
        out.push(b':');
        serde_json::to_writer(&mut *out, &value.map(String::from_utf8_lossy))?;
    }
    out.write_all(b"}}\n")
}
