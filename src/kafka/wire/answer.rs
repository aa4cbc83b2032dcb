//! Reads a broker's answer. No I/O.
//!
//! The protocol crate reserves memory for as many elements as a count announces, so four damaged
//! bytes could end the process. Each answer is therefore first walked by its layout, which
//! allocates nothing, and is decoded only if every element that it counts is there.

use bytes::Bytes;
use kafka_protocol::messages::{self, ResponseHeader};
use kafka_protocol::protocol::{Decodable, HeaderVersion};

use AnswerField::{Blob, Fixed, List, Numbers, Since, Tagged, Text, Until};

pub(crate) trait BrokerAnswer: Decodable + HeaderVersion {
    /// The layout holds up to this version.
    const NEWEST: i16;
    /// From this version on, lengths are varints and each structure ends with its tagged fields.
    const FLEXIBLE: i16;
    const LAYOUT: &[AnswerField];
}

pub(crate) enum AnswerField {
    /// So many bytes.
    Fixed(usize),
    Text,
    Blob,
    /// Of 32 bits each.
    Numbers,
    List(&'static [AnswerField]),
    Since(i16, &'static AnswerField),
    Until(i16, &'static AnswerField),
    /// Every tagged field that the crate knows must be listed, since it disregards their sizes.
    Tagged(usize, &'static AnswerField),
}

macro_rules! layouts {
    ($($answer:ident, up to $newest:literal, flexible from $flexible:literal: $layout:expr;)*) => {
        $(impl BrokerAnswer for messages::$answer {
            const NEWEST: i16 = $newest;
            const FLEXIBLE: i16 = $flexible;
            const LAYOUT: &[AnswerField] = &$layout;
        })*

        /// The fuzz target. Two bytes pick the kind of answer and its version.
        #[cfg(any(test, fuzzing))]
        pub(crate) fn read_any(input: &[u8]) -> Result<(), String> {
            let readers: &[fn(Bytes, i16) -> Result<(), String>] = &[$(|bytes, version| {
                read::<messages::$answer>(bytes, version.min($newest)).map(drop)
            }),*];
            let [kind, version, bytes @ ..] = input else { return Err("too short".into()) };
            let reader = readers[usize::from(*kind) % readers.len()];
            reader(Bytes::copy_from_slice(bytes), i16::from(*version))
        }
    };
}

const FEATURES: AnswerField = List(&[Text, Fixed(4)]);

layouts! {
    ApiVersionsResponse, up to 3, flexible from 3: [
        Fixed(2), List(&[Fixed(6)]), Since(1, &Fixed(4)),
        Tagged(0, &FEATURES), Tagged(1, &Fixed(8)), Tagged(2, &FEATURES), Tagged(3, &Fixed(1)),
    ];
    SaslHandshakeResponse, up to 1, flexible from 2: [Fixed(2), List(&[Text])];
    SaslAuthenticateResponse, up to 2, flexible from 2: [Fixed(2), Text, Blob, Since(1, &Fixed(8))];
    MetadataResponse, up to 12, flexible from 9: [
        Since(3, &Fixed(4)),
        List(&[Fixed(4), Text, Fixed(4), Since(1, &Text)]),
        Since(2, &Text), Since(1, &Fixed(4)),
        List(&[
            Fixed(2), Text, Since(10, &Fixed(16)), Since(1, &Fixed(1)),
            List(&[Fixed(10), Since(7, &Fixed(4)), Numbers, Numbers, Since(5, &Numbers)]),
            Since(8, &Fixed(4)),
        ]),
        Since(8, &Until(10, &Fixed(4))),
    ];
    FindCoordinatorResponse, up to 3, flexible from 3: [
        Since(1, &Fixed(4)), Fixed(2), Since(1, &Text), Fixed(4), Text, Fixed(4),
    ];
    InitProducerIdResponse, up to 4, flexible from 2: [Fixed(16)];
    AddPartitionsToTxnResponse, up to 3, flexible from 3: [
        Fixed(4), List(&[Text, List(&[Fixed(6)])]),
    ];
    EndTxnResponse, up to 5, flexible from 3: [Fixed(6), Since(5, &Fixed(10))];
    ProduceResponse, up to 9, flexible from 9: [
        List(&[Text, List(&[
            Fixed(22), Since(5, &Fixed(8)), Since(8, &List(&[Fixed(4), Text])), Since(8, &Text),
        ])]),
        Fixed(4),
    ];
    FetchResponse, up to 11, flexible from 12: [
        Fixed(4), Since(7, &Fixed(6)),
        List(&[Text, List(&[
            Fixed(22), Since(5, &Fixed(8)), List(&[Fixed(16)]), Since(11, &Fixed(4)), Blob,
        ])]),
    ];
    DescribeProducersResponse, up to 0, flexible from 0: [
        Fixed(4), List(&[Text, List(&[Fixed(6), Text, List(&[Fixed(36)])])]),
    ];
    DescribeTransactionsResponse, up to 0, flexible from 0: [
        Fixed(4), List(&[Fixed(2), Text, Text, Fixed(22), List(&[Text, Numbers])]),
    ];
    ListOffsetsResponse, up to 5, flexible from 6: [
        Since(2, &Fixed(4)), List(&[Text, List(&[Fixed(22), Since(4, &Fixed(4))])]),
    ];
    IncrementalAlterConfigsResponse, up to 0, flexible from 1: [
        Fixed(4), List(&[Fixed(2), Text, Fixed(1), Text]),
    ];
    CreateTopicsResponse, up to 4, flexible from 5: [Fixed(4), List(&[Text, Fixed(2), Text])];
}

/// `bytes` begin with the header.
pub(super) fn read<A: BrokerAnswer>(mut bytes: Bytes, version: i16) -> Result<A, String> {
    ResponseHeader::decode(&mut bytes, A::header_version(version)).map_err(|it| it.to_string())?;
    let mut walk = LayoutWalk { rest: &bytes, version, is_flexible: version >= A::FLEXIBLE };
    if version > A::NEWEST || walk.structure(A::LAYOUT).is_none() {
        return Err("it holds less than it announces".into());
    }
    A::decode(&mut bytes, version).map_err(|error| error.to_string())
}

struct LayoutWalk<'a> {
    rest: &'a [u8],
    version: i16,
    is_flexible: bool,
}

impl<'a> LayoutWalk<'a> {
    fn structure(&mut self, layout: &[AnswerField]) -> Option<()> {
        for field in layout {
            self.field(field)?;
        }
        let tags = if self.is_flexible { self.varint()? } else { 0 };
        for _ in 0..tags {
            let (tag, size) = (self.varint()?, self.varint()?);
            let mut inner = LayoutWalk { rest: self.take(size)?, ..*self };
            let mut fields = layout.iter();
            if let Some(Tagged(_, field)) =
                fields.find(|it| matches!(it, Tagged(n, _) if *n == tag))
            {
                inner.field(field).filter(|()| inner.rest.is_empty())?;
            }
        }
        Some(())
    }

    fn field(&mut self, field: &AnswerField) -> Option<()> {
        let size = match field {
            Fixed(size) => *size,
            Text => self.length(2)?,
            Blob => self.length(4)?,
            Numbers => self.length(4)?.checked_mul(4)?,
            // Each element takes a byte at least, so a false count soon meets the end.
            List(layout) => return (0..self.length(4)?).try_for_each(|_| self.structure(layout)),
            Since(first, field) if self.version >= *first => return self.field(field),
            Until(last, field) if self.version <= *last => return self.field(field),
            Since(..) | Until(..) | Tagged(..) => 0,
        };
        self.take(size).map(drop)
    }

    /// Null counts as 0. `width` is that of the older versions.
    fn length(&mut self, width: usize) -> Option<usize> {
        if self.is_flexible {
            return Some(self.varint()?.saturating_sub(1));
        }
        let bytes = self.take(width)?;
        let length = bytes.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        Some(if bytes[0] < 0x80 { length } else { 0 })
    }

    fn varint(&mut self) -> Option<usize> {
        let width = 1 + self.rest.iter().take(5).position(|&byte| byte < 0x80)?;
        let groups = self.take(width)?.iter().rev();
        let number = groups.fold(0_u64, |number, &byte| number << 7 | u64::from(byte & 0x7f));
        u32::try_from(number).ok().map(|number| number as usize)
    }

    fn take(&mut self, size: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers of a real broker, which the fuzzer starts from too.
    fn seeds() -> Vec<Vec<u8>> {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzz/seeds/answers");
        let mut paths =
            Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()));
        paths.sort();
        assert!(paths.len() >= 12);
        paths.iter().map(|path| std::fs::read(path).unwrap()).collect()
    }

    #[test]
    fn each_layout_takes_a_real_answer_whole_and_no_part_of_one() {
        for seed in seeds() {
            assert_eq!(read_any(&seed), Ok(()), "{seed:?}");
            assert!((0..seed.len()).all(|length| read_any(&seed[..length]).is_err()), "{seed:?}");
            let refusal = read_any(&seed[..seed.len() - 1]).unwrap_err();
            assert!(refusal.contains("less than it announces"), "{seed:?}: {refusal}");
        }
    }

    #[test]
    fn a_count_beyond_the_answer_is_refused_before_the_crate_sees_it() {
        // ApiVersions: the list in version 0, in version 3, and in a tagged field of size 0.
        for answer in [
            &b"\0\0\0\0\0\x01\0\0\x7f\xff\xff\xff"[..],
            b"\0\x03\0\0\0\x01\0\0\xff\xff\xff\xff\x0f",
            b"\0\x03\0\0\0\x01\0\0\x01\0\0\0\0\x01\x02\0\xff\xff\xff\xff\x0f",
        ] {
            assert_eq!(read_any(answer).unwrap_err(), "it holds less than it announces");
        }
    }

    /// Memory for two billion of most structures is more than any machine gives, so a count that
    /// got through would abort the test.
    #[test]
    fn the_largest_count_at_any_place_of_an_answer_does_no_harm() {
        let mut refused = 0;
        for seed in seeds() {
            for at in 2..seed.len() {
                for (count, width) in [(&b"\x7f\xff\xff\xff"[..], 4), (b"\xff\xff\xff\xff\x0f", 1)]
                {
                    let rest = seed.get(at + width..).unwrap_or_default();
                    refused += usize::from(read_any(&[&seed[..at], count, rest].concat()).is_err());
                }
            }
        }
        assert!(refused > 100, "{refused}");
    }
}
