//! A relay in front of a real MySQL server that shows a test each packet. The client must not use TLS.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

const HEADER_BYTES: usize = 4;
/// A client may have sent earlier statements whose answers are yet to come. So this one goes to the
/// server in place of a statement that is answered here, and the server's error marks the place.
const STAND_IN: &[u8] = b"\x09\0\0\0\x03stand_in";
const STAND_IN_ERROR: &[u8] = b"near 'stand_in' at line 1";
/// The answer to a statement that the server picked as a deadlock's victim.
pub(crate) const DEADLOCK: &[u8] = b"\x11\0\0\x01\xff\xbd\x04#40001Deadlock";

/// Gives its port. Each direction of each connection has a clone of `meddle`, which may change a
/// packet's body, or give bytes that go back to the sender while the packet goes nowhere.
pub(crate) fn packet_relay(
    target: u16,
    meddle: impl FnMut(&mut [u8]) -> Option<&'static [u8]> + Clone + Send + 'static,
) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).unwrap();
            let owed = Arc::new(Mutex::new(VecDeque::new()));
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                let (meddle, owed) = (meddle.clone(), Arc::clone(&owed));
                thread::spawn(move || {
                    let _ = pass_on(&from, &to, &owed, meddle);
                    to.shutdown(Shutdown::Both)
                });
            }
        }
    });
    port
}

fn pass_on(
    mut from: &TcpStream,
    mut to: &TcpStream,
    owed: &Mutex<VecDeque<&'static [u8]>>,
    mut meddle: impl FnMut(&mut [u8]) -> Option<&'static [u8]>,
) -> io::Result<()> {
    to.set_nodelay(true)?;
    loop {
        let mut header = [0; HEADER_BYTES];
        from.read_exact(&mut header)?;
        let mut body = vec![0; u32::from_le_bytes(header) as usize & 0xff_ffff];
        from.read_exact(&mut body)?;
        if body.ends_with(STAND_IN_ERROR) {
            to.write_all(owed.lock().unwrap().pop_front().unwrap())?;
            continue;
        }
        let is_statement = header[3] == 0 && body.starts_with(b"\x03");
        match meddle(&mut body) {
            Some(answer) if is_statement => {
                owed.lock().unwrap().push_back(answer);
                to.write_all(STAND_IN)?;
            }
            Some(answer) => from.write_all(answer)?,
            None => to.write_all(&[&header[..], &body].concat())?,
        }
    }
}
