//! A relay in front of a real MySQL server that shows a test each packet. The client must not use TLS.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread;

const HEADER_BYTES: usize = 4;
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
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                let meddle = meddle.clone();
                thread::spawn(move || {
                    let _ = pass_on(&from, &to, meddle);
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
    mut meddle: impl FnMut(&mut [u8]) -> Option<&'static [u8]>,
) -> io::Result<()> {
    to.set_nodelay(true)?;
    loop {
        let mut header = [0; HEADER_BYTES];
        from.read_exact(&mut header)?;
        let mut body = vec![0; u32::from_le_bytes(header) as usize & 0xff_ffff];
        from.read_exact(&mut body)?;
        match meddle(&mut body) {
            Some(answer) => from.write_all(answer)?,
            None => to.write_all(&[&header[..], &body].concat())?,
        }
    }
}
