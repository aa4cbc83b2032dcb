//! A TCP relay between two loopback ports, which a test can cut, freeze and point elsewhere.

mod broker;
mod packets;
mod service;

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

pub(crate) use broker::Mishap;
pub(crate) use broker::{broker_addresses, read_frame, replace};
pub(crate) use packets::{DEADLOCK, packet_relay};
pub(crate) use service::Service;

pub(crate) struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// `None` closes each new connection at once.
    target: Option<u16>,
    /// Is asked for the target of each new connection, by that connection's number.
    chooser: Option<Box<dyn FnMut(usize) -> u16 + Send>>,
    /// Closes each new connection too.
    is_down: bool,
    /// Set for a Kafka broker.
    broker: Option<broker::Plot>,
    service: Option<Service>,
    /// So many more bytes pass before the open connections freeze.
    allowance: Option<usize>,
    bytes_per_second: Option<u32>,
    sockets: Vec<TcpStream>,
    accepted: usize,
    bytes: usize,
    /// Connections are numbered from 0, and those below this number are frozen.
    frozen_below: usize,
    /// And these, for having been quiet.
    forgotten: BTreeSet<usize>,
    ended: bool,
}

impl Proxy {
    pub(crate) fn to(target: u16) -> Self {
        let proxy = Self::refusing();
        proxy.retarget(target);
        proxy
    }

    /// Each connection waits until `chooser` has named its target.
    pub(crate) fn choosing(chooser: impl FnMut(usize) -> u16 + Send + 'static) -> Self {
        let proxy = Self::refusing();
        proxy.shared.lock().chooser = Some(Box::new(chooser));
        proxy
    }

    /// An address of the test's own at which no server ever answers, until `retarget`.
    pub(crate) fn refusing() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || accept(&listener, &shared));
        proxy
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    /// How many connections have come so far.
    pub(crate) fn connections(&self) -> usize {
        self.shared.lock().accepted
    }

    /// How much has been relayed: for a Kafka broker, only the requests.
    pub(crate) fn bytes(&self) -> usize {
        self.shared.lock().bytes
    }

    /// Closes the open connections. New ones are relayed.
    pub(crate) fn cut(&self) {
        self.shared.lock().cut();
    }

    /// Closes the open connections, and new ones until `mend`.
    pub(crate) fn take_down(&self) {
        self.shared.lock().take_down();
    }

    pub(crate) fn is_down(&self) -> bool {
        self.shared.lock().is_down
    }

    /// Undoes `take_down`, any freeze and any throttle.
    pub(crate) fn mend(&self) {
        let mut state = self.shared.lock();
        (state.is_down, state.bytes_per_second, state.frozen_below) = (false, None, 0);
        self.shared.changed.notify_all();
    }

    /// Limits each connection.
    pub(crate) fn throttle(&self, bytes_per_second: u32) {
        self.shared.lock().bytes_per_second = Some(bytes_per_second);
    }

    /// Freezes once so many more bytes have passed.
    pub(crate) fn freeze_after(&self, bytes: usize) {
        self.shared.lock().allowance = Some(bytes);
    }

    /// Freezes new connections too, as a server does that has stopped without dying.
    pub(crate) fn freeze_all(&self) {
        self.shared.lock().frozen_below = usize::MAX;
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.shared.lock().frozen_below > 0
    }

    /// Leaves the open connections half-open: nothing passes, not even a close. New ones work.
    pub(crate) fn freeze(&self) {
        let mut state = self.shared.lock();
        state.frozen_below = state.accepted;
    }

    pub(crate) fn thaw(&self) {
        let mut state = self.shared.lock();
        (state.frozen_below, state.forgotten) = Default::default();
        self.shared.changed.notify_all();
    }

    /// Sends new connections to another port and cuts the open ones.
    pub(crate) fn retarget(&self, target: u16) {
        self.shared.lock().target = Some(target);
        self.cut();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.lock().ended = true;
        self.cut();
        self.thaw();
        // Wakes the thread that is blocked in accept.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Returns when connection `number` may pass on `length` bytes.
    fn admit(&self, number: usize, length: usize) {
        let mut state = self.lock();
        state.bytes += length;
        if let Some(allowance) = state.allowance {
            state.allowance = allowance.checked_sub(length);
            if state.allowance.is_none() {
                state.frozen_below = state.accepted;
            }
        }
        let is_frozen = |it: &mut State| number < it.frozen_below || it.forgotten.contains(&number);
        let state = self.changed.wait_while(state, is_frozen).unwrap();
        if let Some(rate) = state.bytes_per_second {
            drop(state);
            thread::sleep(Duration::from_secs(length as u64) / rate);
        }
    }
}

impl State {
    fn cut(&mut self) {
        for socket in self.sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn take_down(&mut self) {
        self.is_down = true;
        self.cut();
    }
}

fn accept(listener: &TcpListener, shared: &Arc<Shared>) {
    for client in listener.incoming().flatten() {
        let mut state = shared.lock();
        if state.ended {
            return;
        }
        let number = state.accepted;
        state.accepted += 1;
        let chosen = state.chooser.as_mut().map(|chooser| chooser(number));
        let Some(target) = chosen.or(state.target).filter(|_| !state.is_down) else { continue };
        let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) else { continue };
        let _ = (client.set_nodelay(true), server.set_nodelay(true));
        if state.broker.is_some() {
            state.sockets.push(client.try_clone().unwrap());
            let shared = shared.clone();
            thread::spawn(move || broker::relay(client, server, number, &shared));
            continue;
        }
        for (from, to) in [(&client, &server), (&server, &client)] {
            let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
            let shared = shared.clone();
            thread::spawn(move || relay(from, to, number, &shared));
        }
        state.sockets.extend([client, server]);
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, number: usize, shared: &Shared) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        shared.admit(number, length);
        if length == 0 || to.write_all(&buffer[..length]).is_err() {
            let _ = to.shutdown(Shutdown::Both);
            return;
        }
    }
}
