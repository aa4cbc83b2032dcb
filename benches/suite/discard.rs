//! A sink that discards: a relay to the broker that acknowledges the batches of data topics itself,
//! and drops them. All else passes, so transactions and the pipeline's state are real.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use bytes::{Buf, BufMut};

use crate::support::Kafka;
use crate::support::proxy::{broker_addresses, read_frame, replace};

const PRODUCE: i16 = 0;
/// These have one layout.
const VERSIONS: std::ops::RangeInclusive<i16> = 9..=12;
const KEPT_TOPICS: &[u8] = b"_binwake.";
/// In an answer, after its length, its correlation id and the header's empty tags.
const TOPICS_AT: usize = 9;

/// Gives the relay's address. It serves until the process ends.
pub(crate) fn before(kafka: &Kafka) -> String {
    let broker: u16 = kafka.brokers().split_once(':').unwrap().1.parse().unwrap();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let own = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || relay(&client, broker, own.port()));
        }
    });
    own.to_string()
}

/// What one request is owed.
#[derive(Default)]
struct Due {
    /// An answer about no topic, in place of the broker's if that is not asked.
    blank: Option<Vec<u8>>,
    /// The answer's entry for each topic that was dropped.
    dropped: Vec<Vec<u8>>,
}

fn relay(mut client: &TcpStream, broker: u16, own: u16) -> io::Result<()> {
    let mut server = &TcpStream::connect((Ipv4Addr::LOCALHOST, broker))?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (owe, dues) = mpsc::channel::<Due>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let addresses = broker_addresses(broker, own);
            let _ = dues.into_iter().try_for_each(|Due { blank, dropped }| {
                let mut answer = blank.map_or_else(|| read_frame(&mut server), Ok)?;
                replace(&mut answer, &addresses);
                client.write_all(&with_topics(answer, &dropped))
            });
            client.shutdown(Shutdown::Both)
        });
        let owe = owe;
        loop {
            let (request, due) = split(read_frame(&mut client)?);
            if due.blank.is_none() {
                server.write_all(&request)?;
            }
            owe.send(due).map_err(io::Error::other)?;
        }
    })
}

/// Takes the data topics out of a request.
fn split(request: Vec<u8>) -> (Vec<u8>, Due) {
    let mut rest = &request[4..];
    if rest.get_i16() != PRODUCE {
        return (request, Due::default());
    }
    let (version, correlation, client_id) = (rest.get_i16(), rest.get_i32(), rest.get_i16());
    assert!(VERSIONS.contains(&version), "version {version} of Produce has another layout");
    rest.advance(client_id.max(0) as usize);
    skip_tags(&mut rest);
    let (_transaction, _acks, _timeout) = (take_bytes(&mut rest), rest.get_i16(), rest.get_i32());
    let head = &request[4..request.len() - rest.len()];

    let (mut kept, mut dropped) = (Vec::new(), Vec::new());
    for _ in 0..take_length(&mut rest) {
        let whole = rest;
        let name = take_bytes(&mut rest);
        let partitions = Vec::from_iter((0..take_length(&mut rest)).map(|_| {
            let (index, _batch) = (rest.get_i32(), take_bytes(&mut rest));
            skip_tags(&mut rest);
            index
        }));
        skip_tags(&mut rest);
        if name.starts_with(KEPT_TOPICS) {
            kept.push(&whole[..whole.len() - rest.len()]);
        } else {
            dropped.push(acknowledgement(name, &partitions));
        }
    }
    // No tags, no topics, no throttling and no tags.
    let blank = || framed(&[&correlation.to_be_bytes(), &[0, 1, 0, 0, 0, 0, 0]]);
    let due = Due { blank: kept.is_empty().then(blank), dropped };
    (framed(&[head, &length(kept.len()), &kept.concat(), rest]), due)
}

fn acknowledgement(topic: &[u8], partitions: &[i32]) -> Vec<u8> {
    let mut entry = [&length(topic.len()), topic, &length(partitions.len())].concat();
    for &index in partitions {
        entry.put_i32(index);
        entry.put_i16(0);
        // The batch's offset, no time of appending, and the log's first offset.
        [0, -1, 0].into_iter().for_each(|field| entry.put_i64(field));
        // No faulty records, no message and no tags.
        entry.put_slice(&[1, 0, 0]);
    }
    entry.put_u8(0);
    entry
}

fn with_topics(answer: Vec<u8>, topics: &[Vec<u8>]) -> Vec<u8> {
    if topics.is_empty() {
        return answer;
    }
    let mut rest = &answer[TOPICS_AT..];
    let count = length(take_length(&mut rest) + topics.len());
    framed(&[&answer[4..TOPICS_AT], &count, &topics.concat(), rest])
}

fn framed(parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

/// Lengths are varints, and one too high, because 0 means null.
fn length(length: usize) -> Vec<u8> {
    let (mut bytes, mut number) = (Vec::new(), length + 1);
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

fn take_length(rest: &mut &[u8]) -> usize {
    let end = rest.iter().position(|byte| byte & 0x80 == 0).unwrap();
    let digits = rest.split_off(..=end).unwrap().iter().rev();
    digits.fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)).saturating_sub(1)
}

fn take_bytes<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let length = take_length(rest);
    rest.split_off(..length).unwrap()
}

fn skip_tags(rest: &mut &[u8]) {
    assert_eq!(rest.get_u8(), 0, "binwake sends no tagged fields");
}
