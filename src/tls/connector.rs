//! The OpenSSL context of the connections that binwake makes itself.

use std::net::IpAddr;
use std::path::Path;

use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslMode, SslVerifyMode, SslVersion};
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};

use super::{ClientCertificate, Tls, Verify};
use crate::model::Fault;

/// For TLS 1.2. A server without a certificate could not be verified.
const CIPHERS: &str = "DEFAULT:!aNULL:!eNULL:!MD5:!3DES:!DES:!RC4:!IDEA:!SEED:!aDSS:!SRP:!PSK";

pub(crate) struct Connector {
    context: SslContext,
    checks_name: bool,
}

impl Connector {
    pub(crate) fn new(tls: &Tls) -> Result<Self, Fault> {
        let context = context(tls).map_err(|error| tls.unusable(error))?;
        Ok(Self { context, checks_name: tls.verify == Verify::AuthorityAndName })
    }

    /// For one connection, before its handshake.
    pub(crate) fn session(&self, host: &str) -> Result<Ssl, ErrorStack> {
        // A certificate has neither the dot that ends a full name, nor an IPv6 address's zone.
        let host = host.split('%').next().unwrap_or(host).trim_end_matches('.');
        let (mut session, address) = (Ssl::new(&self.context)?, host.parse::<IpAddr>());
        if address.is_err() {
            session.set_hostname(host)?;
        }
        if self.checks_name {
            let checks = session.param_mut();
            checks.set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
            match address {
                Ok(address) => checks.set_ip(address)?,
                Err(_) => checks.set_host(host)?,
            }
        }
        Ok(session)
    }
}

/// The crate's ready connector would parse the system's authorities even where none is needed.
fn context(tls: &Tls) -> Result<SslContext, ErrorStack> {
    let mut context = SslContext::builder(SslMethod::tls_client())?;
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    context.set_cipher_list(tls.ciphers.as_deref().unwrap_or(CIPHERS))?;
    tls.curves.iter().try_for_each(|list| context.set_groups_list(list))?;
    tls.signature_algorithms.iter().try_for_each(|list| context.set_sigalgs_list(list))?;
    context.set_mode(
        SslMode::AUTO_RETRY | SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE,
    );
    let verifies = tls.verify != Verify::Nothing;
    context.set_verify(if verifies { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
    tls.authorities.iter().try_for_each(|it| context.cert_store_mut().add_cert(it.clone()))?;
    match tls.authority_location.as_deref().filter(|&it| it != "probe").map(Path::new) {
        Some(folder) if folder.is_dir() => context.load_verify_locations(None, Some(folder))?,
        Some(file) => context.set_ca_file(file)?,
        None if verifies && tls.authorities.is_empty() => {
            // The same places as the libraries'. One that cannot be read only adds no authority.
            context.set_default_verify_paths()?;
            let found = openssl_probe::probe();
            let _ = context.load_verify_locations(found.cert_file.as_deref(), None);
            for folder in &found.cert_dir {
                let _ = context.load_verify_locations(None, Some(folder));
            }
        }
        None => {}
    }
    if tls.has_trust_store {
        context.cert_store_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    }
    if let Some(file) = &tls.revocation_file {
        context.set_ca_file(file)?;
        context.cert_store_mut().set_flags(X509VerifyFlags::CRL_CHECK)?;
    }
    if let Some(ClientCertificate { chain, key }) = &tls.client {
        context.set_certificate(&chain[0])?;
        context.set_private_key(key)?;
        chain[1..].iter().try_for_each(|issuer| context.add_extra_chain_cert(issuer.clone()))?;
    }
    Ok(context.build())
}
