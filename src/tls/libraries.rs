//! The settings in the forms of the libraries that make their own connections.

use std::error::Error;

use openssl::x509::X509;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig, TlsProvider};

use super::{ClientCertificate, Tls};
use crate::model::Fault;

type Converted<T> = Result<T, Box<dyn Error>>;

/// It always verifies the authority and the name.
pub(crate) fn for_ureq(tls: &Tls) -> Result<TlsConfig, Fault> {
    let certificates = |all: &[X509]| -> Converted<Vec<_>> {
        all.iter().map(|it| Ok(Certificate::from_der(&it.to_der()?).to_owned())).collect()
    };
    convert(tls, || {
        let mut config = TlsConfig::builder().provider(TlsProvider::NativeTls);
        if let Some(ClientCertificate { chain, key }) = &tls.client {
            let key = PrivateKey::from_pem(&key.private_key_to_pem_pkcs8()?)?;
            config =
                config.client_cert(Some(ClientCert::new_with_certs(&certificates(chain)?, key)));
        }
        let roots = match &tls.authorities[..] {
            [] => RootCerts::PlatformVerifier,
            authorities => RootCerts::new_with_certs(&certificates(authorities)?),
        };
        Ok(config.root_certs(roots).build())
    })
}

/// The user's properties, with the certificates and the key that [`Tls`] has parsed in place of
/// the properties that it read them from.
pub(crate) fn for_librdkafka(users: &[(String, String)]) -> Result<Vec<(String, String)>, Fault> {
    const PARSED: [&str; 4] = ["ssl.ca.pem", "ssl.certificate.", "ssl.key.", "ssl.keystore."];
    let mut properties = users.to_vec();
    properties.retain(|(name, _)| !name.starts_with("ssl.truststore."));
    let Some(tls) = Tls::from_properties(users)? else { return Ok(properties) };
    properties.retain(|(name, _)| !PARSED.iter().any(|start| name.starts_with(start)));
    let pem = |all: &[X509]| all.iter().map(|it| it.to_pem()).collect::<Result<Vec<_>, _>>();
    convert(&tls, || {
        let mut parsed = vec![("ssl.ca.pem", pem(&tls.authorities)?.concat())];
        if let Some(ClientCertificate { chain, key }) = &tls.client {
            parsed.push(("ssl.certificate.pem", pem(chain)?.concat()));
            parsed.push(("ssl.key.pem", key.private_key_to_pem_pkcs8()?));
        }
        for (name, text) in parsed.into_iter().filter(|(_, text)| !text.is_empty()) {
            properties.push((name.into(), String::from_utf8(text)?));
        }
        Ok(properties)
    })
}

fn convert<T>(tls: &Tls, steps: impl FnOnce() -> Converted<T>) -> Result<T, Fault> {
    steps().map_err(|error| tls.unusable(error))
}
