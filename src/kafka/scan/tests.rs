use bytes::BufMut;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};

use super::batch::BatchHeader;
use super::codec::tests::pack;
use super::*;

const TRANSACTIONAL: u16 = 0x10;

fn put_number(into: &mut Vec<u8>, number: i64) {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    while rest >= 0x80 {
        into.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    into.push(rest as u8);
}

fn put_bytes(into: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_number(into, bytes.map_or(-1, |it| it.len() as i64));
    into.extend(bytes.unwrap_or_default());
}

/// Records at odd offsets have no value.
fn records(first: i64, offsets: &[i64], key: &[u8]) -> Vec<u8> {
    let mut all = Vec::new();
    for offset in offsets {
        let mut record = vec![0];
        put_number(&mut record, -offset);
        put_number(&mut record, offset - first);
        put_bytes(&mut record, Some(key));
        put_bytes(&mut record, Some(&[b'v'; 200][..]).filter(|_| offset % 2 == 0));
        put_number(&mut record, 2);
        for part in [&b"\xff"[..], b"", b"RetryCount", b"3"] {
            put_bytes(&mut record, Some(part));
        }
        put_bytes(&mut all, Some(&record));
    }
    all
}

fn sealed(span: Range<i64>, producer: i64, attributes: u16, count: usize, body: &[u8]) -> Vec<u8> {
    let mut checked = Vec::new();
    checked.put_u16(attributes);
    checked.put_i32((span.end - span.start - 1) as i32);
    [1000, 2000, producer].into_iter().for_each(|number| checked.put_i64(number));
    checked.put_bytes(0, 6);
    checked.put_i32(count as i32);
    checked.extend(body);
    let mut batch = span.start.to_be_bytes().to_vec();
    batch.put_i32(checked.len() as i32 + 9);
    batch.extend([0, 0, 0, 0, 2]);
    batch.put_u32(crc32c::crc32c(&checked));
    [batch, checked].concat()
}

fn batch(span: Range<i64>, producer: i64, attributes: u16) -> Vec<u8> {
    let offsets = Vec::from_iter(span.clone());
    let body = pack(attributes & 7, &records(span.start, &offsets, b"key"));
    sealed(span, producer, attributes, offsets.len(), &body)
}

fn marker(offset: i64, producer: i64, commits: bool) -> Vec<u8> {
    let body = records(offset, &[offset], &[0, 0, 0, commits.into()]);
    sealed(offset..offset + 1, producer, 0x30, 1, &body)
}

fn answer(bytes: Vec<u8>, aborted: &[(i64, i64)]) -> PartitionData {
    let aborted = aborted.iter().map(|&(producer, offset)| {
        AbortedTransaction::default().with_producer_id(producer.into()).with_first_offset(offset)
    });
    PartitionData::default()
        .with_high_watermark(100)
        .with_records(Some(bytes.into()))
        .with_aborted_transactions(Some(aborted.collect()))
}

/// The offsets that are visited, and the one to go on from.
fn walk(
    answer: &PartitionData,
    end: i64,
    next: &dyn Fn(i64) -> Option<i64>,
) -> Result<(Vec<i64>, i64), BadBatch> {
    end_of(answer)?;
    let (wanted, mut offsets) =
        (WantedOffsets { partition: 0, end, is_decided: true, next }, Vec::new());
    let mut visit = |seen: Seen<'_>| {
        seen.retry_count();
        offsets.push(seen.offset);
        Ok(())
    };
    match wanted.walk(answer, wanted.at_or_after(0), &mut Decompressor::default(), &mut visit) {
        Ok(next) => Ok((offsets, next)),
        Err(WalkError::Batch(bad)) => Err(bad),
        Err(WalkError::Visit(fault)) => panic!("{fault:?}"),
    }
}

#[test]
fn every_field_of_a_record_is_read_under_each_codec_and_kind_of_timestamp() {
    const fn is_send<T: Send>() {}
    is_send::<TopicScanner>();
    for attributes in [0, 1, 2, 3, 4, 8] {
        let wanted = WantedOffsets { partition: 5, end: 100, is_decided: true, next: &Some };
        let mut found = Vec::new();
        let mut visit = |seen: Seen<'_>| {
            assert_eq!((seen.key, seen.retry_count()), (Some(&b"key"[..]), Some(&b"3"[..])));
            let header = BatchHeader { producer: Some(7), is_transactional: false };
            assert_eq!((seen.partition, seen.batch), (5, Some(header)));
            found.push((seen.offset, seen.timestamp, seen.value.map(<[u8]>::to_vec)));
            Ok(())
        };
        let answer = answer(batch(4..6, 7, attributes), &[]);
        assert_eq!(wanted.walk(&answer, 0, &mut Decompressor::default(), &mut visit).unwrap(), 6);
        let times = if attributes == 8 { [2000, 2000] } else { [996, 995] };
        assert_eq!(found, [(4, times[0], Some(vec![b'v'; 200])), (5, times[1], None)]);
    }
}

#[test]
fn aborted_records_and_markers_are_left_out_wherever_the_reading_starts() {
    let batches = [
        batch(0..2, 1, TRANSACTIONAL),
        batch(2..3, 2, TRANSACTIONAL),
        batch(3..4, -1, 0),
        marker(4, 1, false),
        batch(5..6, 1, TRANSACTIONAL),
        marker(6, 2, true),
        marker(7, 1, true),
        batch(8..9, 1, TRANSACTIONAL),
        marker(9, 1, false),
    ];
    let answer = answer(batches.concat(), &[(1, 8), (1, 0)]);
    for start in 0..10 {
        let committed = Vec::from_iter([2, 3, 5].into_iter().filter(|&it| it >= start));
        assert_eq!(walk(&answer, 100, &|it| Some(it.max(start))), Ok((committed, 10)));
    }
}

#[test]
fn only_wanted_records_are_visited_among_the_gaps_that_compaction_leaves() {
    let thinned = sealed(0..10, -1, 0, 3, &records(0, &[1, 4, 6], b"key"));
    let answer = answer([thinned, sealed(10..12, 1, 3, 0, &[]), batch(20..24, 1, 3)].concat(), &[]);
    assert_eq!(walk(&answer, 100, &Some), Ok((vec![1, 4, 6, 20, 21, 22, 23], 24)));
    assert_eq!(walk(&answer, 21, &Some), Ok((vec![1, 4, 6, 20], 21)));
    let among = |offsets: &'static [i64]| move |at| offsets.iter().copied().find(|&it| it >= at);
    assert_eq!(walk(&answer, 100, &among(&[2, 4, 11, 22, 50])), Ok((vec![4, 22], 50)));
    assert_eq!(walk(&answer, 100, &among(&[6])), Ok((vec![6], 100)));
}

#[test]
fn a_batch_that_is_cut_short_is_left_for_the_next_fetch() {
    let (first, second) = (batch(0..2, 1, 0), batch(2..4, 1, 0));
    for length in 0..second.len() {
        let answer = answer([&first, &second[..length]].concat(), &[]);
        assert_eq!(walk(&answer, 100, &Some), Ok((vec![0, 1], 2)));
        assert_eq!(end_of(&answer), Ok(Some(2)));
    }
}

#[test]
fn damage_and_old_formats_are_errors() {
    let changed = |at: usize, byte| {
        let mut bytes = [batch(0..2, 1, 0), batch(2..4, 1, 0)].concat();
        bytes[at] = byte;
        walk(&answer(bytes, &[]), 100, &Some).unwrap_err()
    };
    assert_eq!(changed(16, 1), BadBatch::OldFormat);
    assert_eq!(changed(90, 0), batch::damaged("a batch fails its CRC32C check"));
    assert_eq!(changed(7, 1), batch::damaged("a batch's offset is out of order"));
    assert_eq!(changed(2, 1), batch::damaged("a batch's offset is out of order"));
    let short = answer(sealed(0..2, 1, 0, 2, &records(0, &[0], b"key")), &[]);
    assert_eq!(
        walk(&short, 100, &Some),
        Err(batch::damaged("a batch holds less than it announces"))
    );
}

#[test]
fn no_bytes_cause_a_panic_or_a_visit_out_of_order() {
    let mut random = fastrand::Rng::with_seed(7);
    let plain = records(0, &[0, 1, 2, 3], b"key");
    let packed = [0, 1, 2, 3, 4].map(|codec| pack(codec, &plain));
    let (mut read, mut refused) = (0, 0);
    for _ in 0..20_000 {
        // The checksum is made to fit, or it would keep the damage from all that lies behind it.
        let codec = random.usize(..packed.len());
        let mut bytes = sealed(0..4, 1, codec as u16 | random.u16(..8) << 3, 4, &packed[codec]);
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = [0, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..5)];
        }
        let checksum = crc32c::crc32c(&bytes[21..]);
        bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
        let aborted = [(1, 0)];
        match walk(&answer(bytes, &aborted[..random.usize(..2)]), 100, &Some) {
            Ok((offsets, _)) => {
                assert!(offsets.is_sorted_by(|one, other| one < other));
                read += offsets.len();
            }
            Err(_) => refused += 1,
        }
    }
    assert!(read > 1000 && refused > 1000, "{read} {refused}");
}
