//! Java's trust stores and key stores. A file's own bytes say which format it has, as they do to Java.

mod jks;
mod pkcs12;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use openssl::asn1::Asn1Time;
use openssl::pkey::{PKey, Private};
use openssl::x509::{X509, X509VerifyResult};
use parking_lot::Mutex;

use super::{ClientCertificate, NamedBytes};
use crate::model::Fault;

/// The last few stores, by a hash of their bytes and passwords. A PKCS #12 file is made to take up
/// to a tenth of a second to open, and each connection reads its files anew.
static RECENT: Mutex<VecDeque<([u8; 32], Contents)>> = Mutex::new(VecDeque::new());
const KEPT: usize = 8;
const JCEKS: [u8; 4] = [0xce; 4];
const DER_SEQUENCE: u8 = 0x30;

/// With the name of its setting. An empty one is not set.
pub(super) struct Password {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Default)]
struct Contents {
    /// Those that are trusted if this is a trust store.
    certificates: Vec<X509>,
    /// Those that only vouch for a key's certificate.
    issuers: Vec<X509>,
    keys: Vec<PKey<Private>>,
    has_locked_key: bool,
}

enum Unreadable {
    /// Or it was changed after it was written: the two cannot be told apart.
    WrongPassword,
    Damaged,
    Jceks,
    Cipher,
}

pub(super) fn authorities(store: &NamedBytes, password: &Password) -> Result<Vec<X509>, Fault> {
    let Contents { certificates, .. } = open(store, password, &[])?;
    if certificates.is_empty() {
        let fix = "add the authority that signed the server's, with keytool -importcert";
        return Err(Fault::invalid(format!("{} holds no certificate", store.name), fix));
    }
    Ok(certificates)
}

/// Java chooses among several keys by the authorities that the server names in the handshake.
/// The libraries take one key beforehand, so it is chosen by the authorities that we trust.
pub(super) fn client_certificate(
    store: &NamedBytes,
    password: &Password,
    key_password: &Password,
    authorities: &[X509],
) -> Result<ClientCertificate, Fault> {
    let mut key_passwords = vec![&*key_password.text, &password.text];
    key_passwords.retain(|it| !it.is_empty());
    key_passwords.push("");
    let contents = open(store, password, &key_passwords)?;
    let all = [contents.certificates, contents.issuers].concat();
    let with_key = |key: &PKey<Private>| {
        let own = all.iter().filter(|it| it.public_key().is_ok_and(|it| it.public_eq(key)));
        Vec::from_iter(own.map(|it| ClientCertificate { chain: chain(it, &all), key: key.clone() }))
    };
    let rank = |ClientCertificate { chain, .. }: &ClientCertificate| {
        let has_expired = Asn1Time::days_from_now(0).is_ok_and(|now| chain[0].not_after() < now);
        let is_known = chain.iter().any(|it| issuer_of(it, authorities).is_some());
        (!is_known, has_expired)
    };
    contents.keys.iter().flat_map(with_key).min_by_key(rank).ok_or_else(|| {
        let (why, fix) = match contents.has_locked_key {
            true => (
                "a key that the password does not open",
                format!("set {} to the key's own password", key_password.name),
            ),
            false => (
                "no private key with its certificate",
                "name the key store here, and not the trust store. keytool -list shows a key as \
                 PrivateKeyEntry"
                    .into(),
            ),
        };
        Fault::invalid(format!("{} holds {why}", store.name), fix)
    })
}

fn chain(own: &X509, all: &[X509]) -> Vec<X509> {
    let mut chain = vec![own.clone()];
    while let Some(issuer) = issuer_of(&chain[chain.len() - 1], all)
        && !chain.contains(issuer)
    {
        chain.push(issuer.clone());
    }
    chain
}

/// By its signature, since two authorities may have one name.
fn issuer_of<'a>(certificate: &X509, all: &'a [X509]) -> Option<&'a X509> {
    all.iter().find(|it| {
        it.issued(certificate) == X509VerifyResult::OK
            && it.public_key().and_then(|key| certificate.verify(&key)).unwrap_or(false)
    })
}

/// Keys are opened with the first of `key_passwords` that fits, and not at all if there is none.
fn open(
    store: &NamedBytes,
    password: &Password,
    key_passwords: &[&str],
) -> Result<Contents, Fault> {
    let passwords = format!("{:?}", (&password.text, key_passwords));
    let hash = openssl::sha::sha256(&[passwords.as_bytes(), &store.bytes].concat());
    if let Some((_, known)) = RECENT.lock().iter().find(|(other, _)| *other == hash) {
        return Ok(known.clone());
    }
    let bytes = &store.bytes[..];
    let contents = match bytes {
        _ if bytes.starts_with(&jks::MAGIC) => jks::read(bytes, &password.text, key_passwords),
        _ if bytes.starts_with(&JCEKS) => Err(Unreadable::Jceks),
        [DER_SEQUENCE, ..] => pkcs12::read(bytes, &password.text, key_passwords),
        _ => pem(bytes, key_passwords),
    };
    let contents = contents.map_err(|why| why.explain(store, password))?;
    let mut recent = RECENT.lock();
    recent.truncate(KEPT - 1);
    recent.push_front((hash, contents.clone()));
    Ok(contents)
}

/// Kafka's Java client takes this as a store too.
fn pem(bytes: &[u8], key_passwords: &[&str]) -> Result<Contents, Unreadable> {
    let certificates = X509::stack_from_pem(bytes).ok().filter(|it| !it.is_empty());
    let key = key_passwords.iter().find_map(|it| super::pem_key(bytes, it));
    Ok(Contents {
        certificates: certificates.ok_or(Unreadable::Damaged)?,
        issuers: Vec::new(),
        has_locked_key: key.is_none() && memchr::memmem::find(bytes, b"ENCRYPTED").is_some(),
        keys: Vec::from_iter(key),
    })
}

impl Unreadable {
    fn explain(self, store: &NamedBytes, password: &Password) -> Fault {
        const CONVERT: &str = "copy it into a new store with keytool -importkeystore -srckeystore \
            OLD -destkeystore NEW -deststoretype pkcs12, from Java 17 or later";
        let setting = &password.name;
        let (why, fix) = match self {
            Self::WrongPassword if password.text.is_empty() => {
                ("it has a password", format!("set {setting}"))
            }
            Self::WrongPassword => (
                "the password is wrong, or the file is damaged",
                format!("check {setting}, and that keytool -list opens the file with it"),
            ),
            Self::Damaged => (
                "it is not a whole JKS, PKCS #12 or PEM file",
                "check it with keytool -list. A store is binary: decode it if it is Base64, and \
                 copy it without changing its line ends"
                    .into(),
            ),
            Self::Jceks => ("its format is JCEKS", CONVERT.into()),
            Self::Cipher => (
                "OpenSSL lacks its cipher",
                format!("install OpenSSL's legacy provider, or {CONVERT}"),
            ),
        };
        Fault::invalid(format!("{} cannot be opened: {why}", store.name), fix)
    }
}
