//! Gives `reqsign` the files, requests, commands and hashes that its providers need. All block.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use bytes::Bytes;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sha;
use openssl::sign::Signer;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, StaticEnv,
};
use ureq::http::{Request, Response};

use super::http;
use crate::config::read_text;
use crate::tls::{self, Tls};

/// `region` is that of STS, unless the environment names one.
pub(super) fn context(region: Option<&str>) -> Context {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut envs = HashMap::from_iter(variables.filter(|(_, value)| !value.is_empty()));
    if let Some(region) = region {
        // As in AWS's own libraries. A private network reaches only the regional endpoint.
        for (name, value) in [("AWS_REGION", region), ("AWS_STS_REGIONAL_ENDPOINTS", "regional")] {
            envs.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
    }
    Context::new()
        .with_env(StaticEnv { home_dir: std::env::home_dir(), envs })
        .with_file_read(System)
        .with_http_send(System)
        .with_command_execute(System)
        .with_crypto(System)
}

#[derive(Debug)]
pub(super) struct System;

impl FileRead for System {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let text = read_text(Path::new(path));
        Ok(text.map_err(|error| Error::config_invalid(path).with_source(error))?.into_bytes())
    }
}

impl HttpSend for System {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let tls = tls::for_ureq(&Tls::default()).map_err(|fault| Error::unexpected(fault.what))?;
        let (head, body) = request.into_parts();
        let host = head.uri.host().unwrap_or_default().to_owned();
        let answer = http::send(Request::from_parts(head, &body[..]), tls);
        let failed = |error| Error::unexpected(format!("{host}: {error}")).set_retryable(true);
        Ok(answer.map_err(failed)?.map(Bytes::from))
    }
}

/// For a profile's `credential_process`.
impl CommandExecute for System {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        arguments: &'a [&'a str],
    ) -> Result<CommandOutput> {
        let output = Command::new(program).args(arguments).output();
        let output = output.map_err(|error| Error::config_invalid(program).with_source(error))?;
        let status = output.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: output.stdout, stderr: output.stderr })
    }
}

impl CryptoProvider for System {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        Ok(sha::sha1(input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(sha::sha256(input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        hmac(MessageDigest::sha1(), key, input)
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        hmac(MessageDigest::sha256(), key, input)
    }
}

fn hmac<const SIZE: usize>(digest: MessageDigest, key: &[u8], input: &[u8]) -> Result<[u8; SIZE]> {
    let sign = || {
        let mut code = [0; SIZE];
        Signer::new(digest, &*PKey::hmac(key)?)?.sign_oneshot(&mut code, input).map(|_| code)
    };
    sign().map_err(|error: ErrorStack| Error::unexpected(error.to_string()))
}
