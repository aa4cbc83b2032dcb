//! Schemas' ids where Apicurio's converter has them.
//!
//! Inside binwake an id is always in the four bytes after a record's first. It is moved as a batch
//! leaves for Kafka, and moved back as a topic is read.

use super::{Framed, Record, Records};

/// The most that a record grows by.
pub(crate) const MOVED_ID_BYTES: usize = 72;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MovedIds {
    /// For keys and for values, if they have ids.
    pub places: [Option<IdPlace>; 2],
}

/// Each has eight bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IdPlace {
    Prefix,
    Header(&'static str),
}

impl MovedIds {
    pub(crate) fn move_out(&self, records: &mut Records, has_ids: impl Fn(&Record) -> bool) {
        let mut list = std::mem::take(&mut records.list);
        for Record { key, value, headers, .. } in list.iter_mut().filter(|it| has_ids(it)) {
            let first = records.headers.len();
            records.headers.extend_from_within(headers.clone());
            for (part, place) in [key, value].into_iter().zip(self.places) {
                let Some((part, place)) = part.as_mut().zip(place) else { continue };
                let Framed::Registered { id, datum } = Framed::of(&records.bytes[part.clone()])
                else {
                    continue;
                };
                let datum = part.end - datum.len()..part.end;
                *part = match place {
                    IdPlace::Prefix => {
                        let start = records.write([0; 4]).start;
                        records.bytes.extend_from_within(part.clone());
                        start..records.bytes.len()
                    }
                    IdPlace::Header(name) => {
                        let header =
                            (records.write(name), records.write(u64::from(id).to_be_bytes()));
                        records.headers.push(header);
                        datum
                    }
                };
            }
            *headers = first..records.headers.len();
        }
        records.list = list;
    }
}

impl IdPlace {
    /// A key or value without an id there comes back as it is.
    pub(crate) fn move_back<'a>(
        self,
        part: &'a [u8],
        header: impl Fn(&str) -> Option<&'a [u8]>,
        buffer: &'a mut Vec<u8>,
    ) -> &'a [u8] {
        match self {
            Self::Prefix if part.starts_with(&[0; 5]) => &part[4..],
            Self::Prefix => part,
            Self::Header(name) => {
                let Some(&[0, 0, 0, 0, a, b, c, d]) = header(name) else { return part };
                buffer.clear();
                buffer.extend([0, a, b, c, d].iter().chain(part));
                buffer
            }
        }
    }
}
