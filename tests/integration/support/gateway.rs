//! Stands before the schema registry as a reverse proxy would, and adds what Apicurio leaves to
//! one: TLS, client certificates and basic authentication. It can also be made to fail.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};

use super::registry::{REGISTRY_ROOT, Registry};

pub(crate) struct Gateway {
    port: u16,
    rules: Arc<Rules>,
}

struct Rules {
    target: u16,
    tls: Option<SslAcceptor>,
    /// The headers that are wanted.
    login: Mutex<Vec<(&'static str, String)>>,
    /// The status of every answer, or 0.
    failure: AtomicU16,
    /// The id under which another context has every schema, or 0.
    foreign_id: AtomicU32,
}

impl Gateway {
    /// `account` is `user:password`. `certificates` is a folder with `ca.pem`, `server.pem` and
    /// `server.key`; with it, a client needs a certificate from that authority.
    pub(crate) fn before(
        registry: &Registry,
        account: Option<&str>,
        certificates: Option<&Path>,
    ) -> Self {
        let token =
            account.map(|it| format!("Basic {}", base64_simd::STANDARD.encode_to_string(it)));
        let login = Mutex::new(Vec::from_iter(token.map(|it| ("authorization", it))));
        let clients = SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT;
        let (tls, failure, foreign_id) =
            (certificates.map(|it| acceptor(it, clients)), 0.into(), 0.into());
        let rules = Arc::new(Rules { target: registry.port, tls, login, failure, foreign_id });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (port, weak) = (listener.local_addr().unwrap().port(), Arc::downgrade(&rules));
        std::thread::spawn(move || serve(&listener, &weak));
        Self { port, rules }
    }

    pub(crate) fn url(&self) -> String {
        let scheme = if self.rules.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}{REGISTRY_ROOT}", self.port)
    }

    /// Answers 401 to a request that lacks one of these headers.
    pub(crate) fn demand(&self, headers: &[(&'static str, &str)]) {
        *self.rules.login.lock().unwrap() =
            headers.iter().map(|&(name, it)| (name, it.into())).collect();
    }

    /// Answers every request with this status; with 0, passes them on again.
    pub(crate) fn fail_with(&self, status: u16) {
        self.rules.failure.store(status, Ordering::SeqCst);
    }

    /// Answers each lookup as Confluent's registry does when only another context has the schema.
    pub(crate) fn find_in_another_context(&self, id: u32) {
        self.rules.foreign_id.store(id, Ordering::SeqCst);
    }
}

pub(super) fn acceptor(folder: &Path, clients: SslVerifyMode) -> SslAcceptor {
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    tls.set_certificate_chain_file(folder.join("server.pem")).unwrap();
    tls.set_private_key_file(folder.join("server.key"), SslFiletype::PEM).unwrap();
    tls.set_ca_file(folder.join("ca.pem")).unwrap();
    tls.set_verify(clients);
    tls.build()
}

fn serve(listener: &TcpListener, rules: &Weak<Rules>) {
    for mut socket in listener.incoming().flatten() {
        let Some(rules) = rules.upgrade() else { return };
        std::thread::spawn(move || {
            match rules.tls.as_ref().map(|tls| tls.accept(&socket)) {
                Some(Ok(mut secured)) => drop(rules.answer(&mut secured)),
                Some(Err(_)) => {}
                None => drop(rules.answer(&mut &socket)),
            }
            // Closing with bytes unread would reset the connection, and could destroy a TLS alert.
            let _ = socket.shutdown(std::net::Shutdown::Write);
            io::copy(&mut socket, &mut io::sink())
        });
    }
}

fn reply(client: &mut impl Write, status: u16, body: &str) -> io::Result<()> {
    write!(client, "HTTP/1.1 {status} No\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

impl Rules {
    fn answer(&self, client: &mut (impl Read + Write)) -> io::Result<()> {
        let (mut input, mut head) = (BufReader::new(&mut *client), String::new());
        while input.read_line(&mut head)? > "\r\n".len() {}
        let header = |name: &str| {
            let mut pairs = head.lines().filter_map(|line| line.split_once(": "));
            pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
        };
        let mut body = vec![0; header("content-length").map_or(0, |it| it.parse().unwrap())];
        input.read_exact(&mut body)?;
        let given = header("authorization");
        let status = match self.failure.load(Ordering::SeqCst) {
            0 if self.login.lock().unwrap().iter().any(|(name, it)| header(name) != Some(it)) => {
                401
            }
            status => status,
        };
        if status != 0 {
            // As careless as a server can be with what it was given.
            let body = format!(r#"{{"message":"no luck with {}"}}"#, given.unwrap_or_default());
            return reply(client, status, &body);
        }
        let lookup = head.strip_prefix(&format!("POST {REGISTRY_ROOT}/subjects/"));
        let subject = lookup.and_then(|rest| rest.split(' ').next()).filter(|it| !it.contains('/'));
        if let (Some(subject), id @ 1..) = (subject, self.foreign_id.load(Ordering::SeqCst)) {
            let mut found: serde_json::Value = serde_json::from_slice(&body)?;
            (found["subject"], found["id"]) = (format!(":.staging:{subject}").into(), id.into());
            return reply(client, 200, &found.to_string());
        }
        // This release of Apicurio fails about a third of the registrations that overlap.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let mut registry = TcpStream::connect((Ipv4Addr::LOCALHOST, self.target))?;
        let is_ours = |line: &str| {
            ["authorization:", "connection:"].iter().any(|it| line.to_lowercase().starts_with(it))
        };
        let kept = head.trim_end().lines().filter(|line| !is_ours(line));
        let head = kept.collect::<Vec<_>>().join("\r\n") + "\r\nConnection: close\r\n\r\n";
        registry.write_all(&[head.as_bytes(), &body].concat())?;
        let mut answer = Vec::new();
        registry.read_to_end(&mut answer)?;
        client.write_all(&answer)
    }
}
