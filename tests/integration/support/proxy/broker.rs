//! The proxy in front of one real Kafka broker. It reads just enough of the protocol to put its own
//! address in place of the broker's, and to pick out a commit.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use memchr::memmem;

use super::{Proxy, Shared};
use crate::support::Kafka;

const PRODUCE: u16 = 0;
const ADD_PARTITIONS: u16 = 24;
const END_TRANSACTION: u16 = 26;
const BULK_BYTES: usize = 100_000;

/// What happens to a commit. Each but the last two ends with the proxy down.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mishap {
    /// The broker gets the first change records of the transaction, and nothing more.
    CutShort,
    /// The broker never gets the request, so the transaction stays open.
    RequestLost,
    /// The broker commits, and the client never hears of it.
    AnswerLost,
    /// The client loses the connection and commits over another. The first request arrives
    /// after all, just behind the first records of the next transaction.
    RequestLate,
    /// One connection breaks, before the broker has the change records that it carried.
    BatchLost,
    /// The same, after the broker has written them.
    BatchAnswerLost,
}

#[derive(Default)]
pub(super) struct Plot {
    /// The broker's address and ours, as they are written in an answer.
    addresses: [Vec<u8>; 2],
    mishap: Option<Mishap>,
    has_seen_changes: bool,
    largest_request: usize,
    late: Option<(TcpStream, Vec<u8>)>,
    swap: Option<Swap>,
    commit_version: u16,
    /// The key of each request so far.
    requests: Vec<u16>,
    /// When each connection got its last answer, unless it is owed another.
    quiet_since: BTreeMap<usize, Instant>,
    /// The connection that carried the last change records.
    producer: Option<usize>,
    /// Those that have carried a request of over `BULK_BYTES`.
    bulk_carriers: BTreeSet<usize>,
}

/// One topic joins a transaction in place of another.
struct Swap {
    names: [Vec<u8>; 2],
    /// The transaction is the next one to have this topic.
    along_with: Vec<u8>,
    has_begun: bool,
}

impl Proxy {
    pub(crate) fn to_broker(kafka: &Kafka) -> Self {
        let port = kafka.brokers().split_once(':').unwrap().1.parse().expect("there is one broker");
        let proxy = Self::to(port);
        let addresses = broker_addresses(port, proxy.port);
        proxy.shared.lock().broker = Some(Plot { addresses, ..Plot::default() });
        proxy
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Has this happen to the next commit that follows change records.
    pub(crate) fn plan(&self, mishap: Mishap) {
        let mut state = self.shared.lock();
        let plot = state.broker.as_mut().unwrap();
        (plot.mishap, plot.has_seen_changes) = (Some(mishap), false);
    }

    pub(crate) fn has_struck(&self) -> bool {
        self.shared.plot(|plot| plot.mishap.is_none())
    }

    /// The names must be equally long, and the broker must not verify a transaction's partitions.
    pub(crate) fn lose_marker(&self, topic: &str, stand_in: &str, along_with: &str) {
        let (names, along_with) = ([topic.into(), stand_in.into()], along_with.into());
        self.shared.plot(|plot| plot.swap = Some(Swap { names, along_with, has_begun: false }));
    }

    pub(crate) fn has_lost_marker(&self) -> bool {
        self.shared.plot(|plot| plot.swap.is_none())
    }

    /// Of the last request to end a transaction.
    pub(crate) fn commit_version(&self) -> u16 {
        self.shared.plot(|plot| plot.commit_version)
    }

    /// How many with this key have come since the last call.
    pub(crate) fn take_requests(&self, key: u16) -> usize {
        self.shared.plot(|plot| plot.requests.extract_if(.., |it| *it == key).count())
    }

    /// Freezes the connections that have been quiet for so long, as a load balancer forgets them.
    /// It does nothing unless the one with the last change records is among them, and says which.
    pub(crate) fn forget_quiet(&self, limit: Duration) -> bool {
        let state = &mut *self.shared.lock();
        let Plot { quiet_since, producer, .. } = state.broker.as_ref().unwrap();
        let quiet = quiet_since.iter().filter(|(_, since)| since.elapsed() >= limit);
        let quiet = Vec::from_iter(quiet.map(|(number, _)| *number));
        let has_producer = producer.is_some_and(|it| quiet.contains(&it));
        state.forgotten.extend(quiet.into_iter().filter(|_| has_producer));
        has_producer
    }

    /// How many connections have carried a large request since the last call.
    pub(crate) fn take_bulk_carriers(&self) -> usize {
        self.shared.plot(|plot| std::mem::take(&mut plot.bulk_carriers).len())
    }

    pub(crate) fn largest_request(&self) -> usize {
        self.shared.plot(|plot| plot.largest_request)
    }
}

impl Shared {
    fn plot<T>(&self, read: impl FnOnce(&mut Plot) -> T) -> T {
        read(self.lock().broker.as_mut().unwrap())
    }
}

pub(super) fn relay(mut client: TcpStream, mut server: TcpStream, number: usize, shared: &Shared) {
    let idle_limit = shared.lock().service.as_ref().and_then(|service| service.idle_limit);
    let (_, mut has_produced) = (client.set_read_timeout(idle_limit), false);
    loop {
        match exchange(&mut client, &mut server, number, shared, &mut has_produced) {
            Ok(true) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && has_produced => {
                shared.lock().service.iter_mut().for_each(|service| service.idle_producers += 1);
                break;
            }
            _ => break,
        }
    }
    let _ = client.shutdown(Shutdown::Both);
}

/// A broker, too, serves the requests of a connection one by one. Returns whether to go on.
fn exchange(
    client: &mut TcpStream,
    server: &mut TcpStream,
    number: usize,
    shared: &Shared,
    has_produced: &mut bool,
) -> io::Result<bool> {
    let mut request = read_frame(client)?;
    shared.plot(|plot| plot.quiet_since.remove(&number));
    shared.admit(number, request.len());
    let api = u16::from_be_bytes([request[4], request[5]]);
    let version = u16::from_be_bytes([request[6], request[7]]);
    *has_produced |= api == PRODUCE;
    if let Some(service) = &mut shared.lock().service {
        if service.largest_request.is_some_and(|largest| request.len() > largest) {
            service.has_hung_up = true;
            return Ok(false);
        } else if let Some(refusal) = service.refusal(&request) {
            return client.write_all(&refusal).map(|()| true);
        }
    }
    // The header's first occurrence in a batch survives lz4.
    let has_changes = api == PRODUCE && memmem::find(&request, b"RetryCount").is_some();
    let swapped_back = shared.plot(|plot| {
        if api == END_TRANSACTION {
            plot.commit_version = version;
            plot.swap.take_if(|swap| swap.has_begun);
        }
        let swap = plot.swap.as_mut().filter(|_| api == ADD_PARTITIONS)?;
        swap.has_begun |= memmem::find(&request, &swap.along_with).is_some();
        let [topic, stand_in] = swap.has_begun.then(|| swap.names.clone())?;
        replace(&mut request, &swap.names);
        Some([stand_in, topic])
    });
    let (mishap, late) = shared.plot(|plot| {
        plot.has_seen_changes |= has_changes;
        plot.producer = has_changes.then_some(number).or(plot.producer);
        plot.bulk_carriers.extend((request.len() > BULK_BYTES).then_some(number));
        plot.requests.push(api);
        plot.largest_request = plot.largest_request.max(request.len());
        let is_due = match plot.mishap {
            Some(Mishap::CutShort | Mishap::BatchLost | Mishap::BatchAnswerLost) => has_changes,
            _ => api == END_TRANSACTION && plot.has_seen_changes,
        };
        (plot.mishap.take_if(|_| is_due), plot.late.take_if(|_| has_changes))
    });
    match mishap {
        Some(Mishap::RequestLate) => {
            let held = (server.try_clone()?, request);
            shared.plot(|plot| plot.late = Some(held));
            return Ok(false);
        }
        Some(Mishap::BatchLost) => return Ok(false),
        Some(Mishap::BatchAnswerLost) => return ask(server, &request).map(|_| false),
        _ => {}
    }
    if mishap != Some(Mishap::RequestLost) {
        let mut answer = ask(server, &request)?;
        if let Some((mut server, commit)) = late {
            ask(&mut server, &commit)?;
        } else if mishap.is_none() {
            shared.plot(|plot| replace(&mut answer, &plot.addresses));
            shared.lock().service.iter().for_each(|it| it.edit(api, version, &mut answer));
            swapped_back.iter().for_each(|names| replace(&mut answer, names));
            shared.plot(|plot| plot.quiet_since.insert(number, Instant::now()));
            return client.write_all(&answer).map(|()| true);
        }
    }
    shared.lock().take_down();
    Ok(false)
}

fn ask(server: &mut TcpStream, request: &[u8]) -> io::Result<Vec<u8>> {
    server.write_all(request)?;
    read_frame(server)
}

/// With its length in front.
pub(crate) fn read_frame(socket: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut frame = vec![0; 4 + u32::from_be_bytes(length) as usize];
    frame[..4].copy_from_slice(&length);
    socket.read_exact(&mut frame[4..])?;
    Ok(frame)
}

/// Of a broker and of a relay to it, as they are written in an answer.
pub(crate) fn broker_addresses(broker: u16, relay: u16) -> [Vec<u8>; 2] {
    [broker, relay].map(|port| [&b"127.0.0.1"[..], &u32::from(port).to_be_bytes()].concat())
}

pub(crate) fn replace(frame: &mut [u8], [from, to]: &[Vec<u8>; 2]) {
    while let Some(at) = memmem::find(frame, from) {
        frame[at..at + to.len()].copy_from_slice(to);
    }
}
