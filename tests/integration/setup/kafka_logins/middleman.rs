//! Stands before the secured broker without TLS, and sees or replaces each OAUTHBEARER token.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;

use kafka_protocol::messages::ApiKey;
use memchr::memmem;
use openssl::ssl::{Ssl, SslContext, SslMethod};

use crate::support::Pipeline;

pub(super) struct Login<'a> {
    /// A replacement must be as long.
    pub(super) token: &'a mut [u8],
    pub(super) extensions: &'a str,
    /// Records have been sent on this connection.
    pub(super) has_produced: bool,
}

/// Has the pipeline connect through it.
pub(super) fn put_before(pipeline: &mut Pipeline, judge: impl Fn(Login) + Send + Sync + 'static) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (broker, judge) = (pipeline.kafka.listener("sasl").to_owned(), Arc::new(judge));
    pipeline.set("kafka.brokers", listener.local_addr().unwrap().to_string());
    pipeline.set("kafka.properties.security.protocol", "SASL_PLAINTEXT");
    pipeline.set("kafka.properties.ssl.ca.location", "");
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (broker, judge) = (broker.clone(), Arc::clone(&judge));
            std::thread::spawn(move || pass_on(client, &broker, &*judge));
        }
    });
}

fn pass_on(mut client: TcpStream, broker: &str, judge: &impl Fn(Login)) -> io::Result<()> {
    let broker = TcpStream::connect(broker)?;
    let [theirs, ours] = [broker.peer_addr()?, client.local_addr()?]
        .map(|it| [&b"127.0.0.1\0\0"[..], &it.port().to_be_bytes()].concat());
    let tls = Ssl::new(&SslContext::builder(SslMethod::tls())?.build())?;
    let (mut broker, mut has_produced) = (tls.connect(broker).map_err(io::Error::other)?, false);
    loop {
        let mut request = frame(&mut client)?;
        has_produced |= request[5] == ApiKey::Produce as u8;
        if let Some(at) = memmem::find(&request, b"\x01auth=Bearer ") {
            let rest = &mut request[at + "\x01auth=Bearer ".len()..];
            let (token, extensions) = rest.split_at_mut(memchr::memchr(1, rest).unwrap());
            judge(Login { token, extensions: &String::from_utf8_lossy(extensions), has_produced });
        }
        broker.write_all(&request)?;
        let mut answer = frame(&mut broker)?;
        while let Some(at) = memmem::find(&answer, &theirs) {
            answer[at..][..ours.len()].copy_from_slice(&ours);
        }
        client.write_all(&answer)?;
    }
}

/// With its length.
fn frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    stream.read_exact(&mut frame[4..]).map(|()| frame)
}
