//! A relay on loopback that makes a server seem far away. It delays bytes without limiting their rate.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::Kafka;
use super::proxy::{broker_addresses, read_frame, replace};

const READ_BYTES: usize = 256 << 10;
/// So many reads may be on their way, as a TCP window has it.
const WINDOW: usize = 512;

pub(crate) struct Distant {
    port: u16,
    has_ended: Arc<AtomicBool>,
}

impl Distant {
    pub(crate) fn server(port: u16, round_trip: Duration) -> Self {
        Self::relay(port, round_trip, false)
    }

    /// The broker's answers name the relay in its place. There must be one broker, without TLS.
    pub(crate) fn broker(kafka: &Kafka, round_trip: Duration) -> Self {
        let port = kafka.brokers().split_once(':').unwrap().1.parse().expect("there is one broker");
        Self::relay(port, round_trip, true)
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    fn relay(target: u16, round_trip: Duration, is_broker: bool) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), has_ended: Arc::default() };
        let addresses = is_broker.then(|| broker_addresses(target, relay.port));
        let has_ended = Arc::clone(&relay.has_ended);
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !has_ended.load(Ordering::Relaxed)) {
                let addresses = addresses.clone();
                thread::spawn(move || connect(&client, target, round_trip, addresses));
            }
        });
        relay
    }
}

impl Drop for Distant {
    fn drop(&mut self) {
        self.has_ended.store(true, Ordering::Relaxed);
        // Wakes the thread that is blocked in accept.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

fn connect(
    client: &TcpStream,
    target: u16,
    round_trip: Duration,
    addresses: Option<[Vec<u8>; 2]>,
) -> io::Result<()> {
    // TCP's handshake.
    thread::sleep(round_trip);
    let server = &TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    thread::scope(|scope| {
        scope.spawn(|| carry(read_some(client), server, round_trip / 2));
        let Some(addresses) = addresses else {
            return carry(read_some(server), client, round_trip / 2);
        };
        let read_answer = || {
            let mut answer = read_frame(&mut &*server).ok()?;
            replace(&mut answer, &addresses);
            Some(answer)
        };
        carry(read_answer, client, round_trip / 2);
    });
    Ok(())
}

fn read_some(mut from: &TcpStream) -> impl FnMut() -> Option<Vec<u8>> {
    let mut buffer = vec![0; READ_BYTES];
    move || from.read(&mut buffer).ok().filter(|&length| length > 0).map(|it| buffer[..it].to_vec())
}

fn carry(read: impl FnMut() -> Option<Vec<u8>>, mut to: &TcpStream, delay: Duration) {
    let (sender, on_their_way) = mpsc::sync_channel::<(Instant, Vec<u8>)>(WINDOW);
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = on_their_way.into_iter().try_for_each(|(due, bytes)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&bytes)
            });
            let _ = to.shutdown(Shutdown::Both);
        });
        let _ =
            std::iter::from_fn(read).try_for_each(|it| sender.send((Instant::now() + delay, it)));
        drop(sender);
    });
}
