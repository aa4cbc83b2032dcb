//! The keys of `[mysql]` and `[registry]` that name certificates: as PEM files, or as Java's stores.

use std::path::PathBuf;

use super::Secret;
use super::reader::KeyReader;
use crate::model::Fault;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TlsFiles {
    pub authorities: Option<PathBuf>,
    /// The certificate and its key.
    pub client: Option<(PathBuf, PathBuf)>,
    /// Each with its password.
    pub trust_store: Option<(PathBuf, Secret)>,
    pub key_store: Option<(PathBuf, Secret)>,
    pub key_password: Secret,
}

impl TlsFiles {
    pub(super) fn read(file: &KeyReader, section: &str) -> Result<Self, Fault> {
        let name = |end: &str| format!("{section}.ssl_{end}");
        let store = |kind: &str| -> Result<_, Fault> {
            let password = file.secret(&name(&format!("{kind}_password")))?;
            Ok(file.optional(&name(kind))?.map(|path| (path, password)))
        };
        let (cert, key, key_store) = (name("cert"), name("key"), store("keystore")?);
        let fix = "set both for a client certificate, or neither";
        let client = match (file.optional(&cert)?, file.optional(&key)?) {
            (Some(_), None) => return Err(file.fault(&cert, "is set without ssl_key", fix)),
            (None, Some(_)) => return Err(file.fault(&key, "is set without ssl_cert", fix)),
            (Some(_), _) if key_store.is_some() => {
                let fix = "keep one: each names the client certificate";
                return Err(file.fault(&cert, "and ssl_keystore are both set", fix));
            }
            (cert, key) => cert.zip(key),
        };
        Ok(Self {
            authorities: file.optional(&name("ca"))?,
            client,
            trust_store: store("truststore")?,
            key_store,
            key_password: file.secret(&name("key_password"))?,
        })
    }

    /// Otherwise the system's are trusted.
    pub(crate) fn names_authorities(&self) -> bool {
        self.authorities.is_some() || self.trust_store.is_some()
    }
}
