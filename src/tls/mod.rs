//! TLS for every client: MySQL's, Kafka's and the schema registry's.
//!
//! [`Tls`] is what the user's settings mean, with the certificates and the key already parsed. So a
//! bad file is named as such, where a client would find it in mid-handshake and report an outage.
//! `connector` secures our own connections by it, and `libraries` hands it to the libraries that
//! make their own. `store` opens Java's stores, and `failure` says what a failed handshake means.

mod connector;
mod failure;
mod libraries;
mod store;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use openssl::pkey::{PKey, Private};
#[cfg(openssl_providers)]
use openssl::provider::Provider;
use openssl::x509::X509;

pub(crate) use connector::Connector;
pub(crate) use failure::{TlsFailure, distrust, is_alert, is_client_untrusted, is_refusal};
pub(crate) use libraries::{for_librdkafka, for_ureq};

use crate::config::{Secret, TlsFiles};
use crate::model::Fault;
use store::Password;

/// All the authorities of a system take a fiftieth of it.
const LARGEST_FILE: u64 = 16 << 20;

/// What a server's certificate is held to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Verify {
    Nothing,
    Authority,
    #[default]
    AuthorityAndName,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Tls {
    /// Whose settings these are, as messages say it.
    owner: &'static str,
    verify: Verify,
    /// These, and those at the location, take the place of the system's.
    authorities: Vec<X509>,
    /// Java trusts each certificate of a store, also one that is no root.
    has_trust_store: bool,
    /// A file or a folder for OpenSSL to read, or librdkafka's word `probe` for the system's.
    authority_location: Option<String>,
    revocation_file: Option<String>,
    client: Option<ClientCertificate>,
    /// Each of these three is a list in OpenSSL's syntax.
    ciphers: Option<String>,
    curves: Option<String>,
    signature_algorithms: Option<String>,
}

impl Tls {
    /// From the keys of `section`, such as `[mysql]`. The files are read anew, so they may be rotated.
    pub(crate) fn from_files(
        section: &'static str,
        files: &TlsFiles,
        verify: Verify,
    ) -> Result<Self, Fault> {
        let read = |key: &str, path: &Path| {
            NamedBytes::read(format!("{section} {key} = {}", path.display()), path)
        };
        let mut tls = Self { owner: section, verify, ..Self::default() };
        if let Some(path) = &files.authorities {
            tls.authorities = read("ssl_ca", path)?.authorities()?;
        }
        let password = |key: &str, secret: &Secret| {
            secret.reveal().map(|text| Password { name: format!("{section} {key}"), text })
        };
        if let Some((path, secret)) = &files.trust_store {
            tls.trust(
                &read("ssl_truststore", path)?,
                &password("ssl_truststore_password", secret)?,
            )?;
        }
        let key_password = password("ssl_key_password", &files.key_password)?;
        if let Some((certificate, key)) = &files.client {
            let (certificate, key) = (read("ssl_cert", certificate)?, read("ssl_key", key)?);
            tls.client = Some(ClientCertificate::from_pem(&certificate, &key, &key_password)?);
        }
        if let Some((path, secret)) = &files.key_store {
            let (file, own) =
                (read("ssl_keystore", path)?, password("ssl_keystore_password", secret)?);
            tls.client =
                Some(store::client_certificate(&file, &own, &key_password, &tls.authorities)?);
        }
        Ok(tls)
    }

    /// From Kafka's properties, whose values librdkafka has checked. `None` if they ask for no TLS.
    pub(crate) fn from_properties(properties: &[(String, String)]) -> Result<Option<Self>, Fault> {
        let get = |name: &str| properties.iter().find(|(key, _)| key == name).map(|(_, it)| &**it);
        let is = |name, words: &[&str]| {
            get(name)
                .is_some_and(|it| words.iter().any(|word| word.eq_ignore_ascii_case(it.trim())))
        };
        if !is("security.protocol", &["ssl", "sasl_ssl"]) {
            return Ok(None);
        }
        #[cfg(openssl_providers)]
        get("ssl.providers").map(load_providers).transpose()?;
        // A key may have been pasted in place of its path, so no message repeats a value.
        let named = |name| format!("the Kafka property `{name}`");
        let text =
            |name| get(name).map(|it| Ok(NamedBytes { name: named(name), bytes: it.into() }));
        let file = |name| get(name).map(|path| NamedBytes::read(named(name), path.as_ref()));
        let password = |name: &str| Password {
            name: format!("the Kafka property {name}"),
            text: get(name).unwrap_or_default().into(),
        };
        let verify = if is("enable.ssl.certificate.verification", &["false", "f", "0"]) {
            Verify::Nothing
        } else if is("ssl.endpoint.identification.algorithm", &["none"]) {
            Verify::Authority
        } else {
            Verify::AuthorityAndName
        };
        let mut tls = Self {
            owner: "[kafka.properties]",
            verify,
            authorities: text("ssl.ca.pem").map_or(Ok(Vec::new()), |pem| pem?.authorities())?,
            authority_location: get("ssl.ca.location").map(Into::into),
            revocation_file: get("ssl.crl.location").map(Into::into),
            ciphers: get("ssl.cipher.suites").map(Into::into),
            curves: get("ssl.curves.list").map(Into::into),
            signature_algorithms: get("ssl.sigalgs.list").map(Into::into),
            ..Self::default()
        };
        if let Some(store) = file("ssl.truststore.location") {
            tls.trust(&store?, &password("ssl.truststore.password"))?;
        }
        let certificate = text("ssl.certificate.pem").or_else(|| file("ssl.certificate.location"));
        let key = text("ssl.key.pem").or_else(|| file("ssl.key.location"));
        let (own, of_key) = (password("ssl.keystore.password"), password("ssl.key.password"));
        tls.client = match (file("ssl.keystore.location"), certificate.zip(key)) {
            (Some(file), _) => {
                Some(store::client_certificate(&file?, &own, &of_key, &tls.authorities)?)
            }
            (None, Some((certificate, key))) => {
                Some(ClientCertificate::from_pem(&certificate?, &key?, &of_key)?)
            }
            (None, None) => None,
        };
        Ok(Some(tls))
    }

    /// The same for another server, whose authorities are in the PEM file that `setting` names.
    pub(crate) fn trusting_only(&self, setting: &str, path: &Path) -> Result<Self, Fault> {
        let file = NamedBytes::read(format!("{setting} = {}", path.display()), path)?;
        Ok(Self { authorities: file.authorities()?, has_trust_store: false, ..self.clone() })
    }

    fn trust(&mut self, store: &NamedBytes, password: &Password) -> Result<(), Fault> {
        self.authorities.extend(store::authorities(store, password)?);
        self.has_trust_store = true;
        Ok(())
    }

    fn unusable(&self, error: impl std::fmt::Display) -> Fault {
        Fault::invalid(
            format!("the TLS settings of {} cannot be used: {error}", self.owner),
            "check those that begin with `ssl`, and the files that they name",
        )
    }
}

/// The relay's key may need one. They stay loaded.
#[cfg(openssl_providers)]
fn load_providers(list: &str) -> Result<(), Fault> {
    for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        std::mem::forget(Provider::try_load(None, name, true).map_err(|error| {
            let what = format!("OpenSSL cannot load {name}, which `ssl.providers` names: {error}");
            Fault::invalid(what, "correct the name, or install that provider")
        })?);
    }
    Ok(())
}

/// Certificates or a key, with the setting that they came from.
struct NamedBytes {
    name: String,
    bytes: Vec<u8>,
}

impl NamedBytes {
    fn read(name: String, path: &Path) -> Result<Self, Fault> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|it| it.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
        read.map_err(|error| {
            let fix = "correct the path, or let this user read the file";
            Fault::invalid(format!("cannot read {name}: {error}"), fix)
        })?;
        if bytes.len() as u64 > LARGEST_FILE {
            let what = format!("{name} is larger than the limit of {} MiB", LARGEST_FILE >> 20);
            return Err(Fault::invalid(what, "name a file of certificates or keys"));
        }
        Ok(Self { name, bytes })
    }

    fn authorities(&self) -> Result<Vec<X509>, Fault> {
        let from_pem = X509::stack_from_pem(&self.bytes).ok().filter(|found| !found.is_empty());
        from_pem.or_else(|| Some(vec![X509::from_der(&self.bytes).ok()?])).ok_or_else(|| {
            Fault::invalid(
                format!("{} holds no certificate", self.name),
                "give the certificate of the authority that signed the server's, in PEM form. \
                 A JKS or PKCS #12 file goes into ssl_truststore, or for Kafka ssl.truststore.location",
            )
        })
    }
}

#[derive(Clone)]
struct ClientCertificate {
    /// Our own comes first, and then those that vouch for it.
    chain: Vec<X509>,
    key: PKey<Private>,
}

/// The key is always that of the first certificate.
impl PartialEq for ClientCertificate {
    fn eq(&self, other: &Self) -> bool {
        self.chain == other.chain
    }
}

impl ClientCertificate {
    fn new(chain: Vec<X509>, key: PKey<Private>) -> Option<Self> {
        chain.first()?.public_key().ok()?.public_eq(&key).then_some(Self { chain, key })
    }

    fn from_pem(chain: &NamedBytes, key: &NamedBytes, password: &Password) -> Result<Self, Fault> {
        let parse = || {
            Self::new(
                X509::stack_from_pem(&chain.bytes).ok()?,
                pem_key(&key.bytes, &password.text)?,
            )
        };
        parse().ok_or_else(|| {
            Fault::invalid(
                format!("{} and {} are not a certificate and its key", chain.name, key.name),
                format!(
                    "give both in PEM form. If the key has a passphrase, check {}",
                    password.name
                ),
            )
        })
    }
}

/// Always with a password, or OpenSSL would ask the terminal for one. The crate panics at a NUL in it.
fn pem_key(bytes: &[u8], password: &str) -> Option<PKey<Private>> {
    let password = Some(password).filter(|it| !it.contains('\0'))?;
    PKey::private_key_from_pem_passphrase(bytes, password.as_bytes()).ok()
}
