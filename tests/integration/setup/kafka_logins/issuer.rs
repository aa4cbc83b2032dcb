//! An HTTP server on loopback, in the place of an OIDC provider or of AWS.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};

use crate::support::Kafka;

/// Gives its URL. `answer` gets a request's whole text. With `tls`, it has that broker's certificate.
pub(super) fn serve(
    tls: Option<&Kafka>,
    mut answer: impl FnMut(&str) -> (u16, String) + Send + 'static,
) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    let tls = tls.map(|kafka| {
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        tls.set_certificate_chain_file(kafka.certificate("server.pem")).unwrap();
        tls.set_private_key_file(kafka.certificate("server.key"), SslFiletype::PEM).unwrap();
        tls.build()
    });
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            match tls.as_ref().map(|tls| tls.accept(&socket)) {
                Some(Ok(secured)) => drop(exchange(secured, &mut answer)),
                Some(Err(_)) => {}
                None => drop(exchange(&socket, &mut answer)),
            }
        }
    });
    url
}

fn exchange(
    client: impl Read + Write,
    answer: impl FnOnce(&str) -> (u16, String),
) -> io::Result<()> {
    let (mut client, mut request) = (BufReader::new(client), String::new());
    while client.read_line(&mut request)? > "\r\n".len() {}
    let length = request.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
    client.by_ref().take(length.unwrap_or(0)).read_to_string(&mut request)?;
    let (status, body) = answer(&request);
    write!(client.get_mut(), "HTTP/1.1 {status} No\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}
