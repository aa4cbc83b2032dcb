//! What each authentication plugin of the server is told. No I/O.
//!
//! The server chooses the plugin, and so does whoever poses as the server. So a plugin that only
//! passes the password on, to PAM, LDAP or a cloud's IAM, gets it only once TLS has proven the server.

use mysql_async::Error;
use mysql_common::scramble::{create_response_for_ed25519, scramble_native, scramble_sha256};
use openssl::rsa::{Padding, Rsa};

use super::unexpected;
use crate::mysql::errors::LoginError;

pub(super) const NONCE_BYTES: usize = 20;
/// The first byte of a packet from the server.
const MORE: u8 = 1;
const SWITCH: u8 = 0xfe;
/// The words of `caching_sha2_password`.
const SEND_KEY: u8 = 2;
const WAS_CACHED: u8 = 3;
const SEND_PASSWORD: u8 = 4;
/// The word of `sha256_password`.
const SEND_SHA256_KEY: u8 = 1;

/// What keeps others from reading the connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Protection {
    None,
    UnixSocket,
    Tls,
    VerifiedTls,
}

/// What the server may send next, besides its verdict or another plugin's name.
#[derive(Clone, Copy)]
enum Awaited {
    Nothing,
    CacheResult,
    PublicKey,
    /// Of `dialog`, by which MariaDB hands on the questions of PAM.
    SecondQuestion,
}

pub(super) struct Exchange<'a> {
    password: &'a str,
    protection: Protection,
    nonce: Vec<u8>,
    awaited: Awaited,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(password: &'a str, protection: Protection) -> Self {
        Self { password, protection, nonce: Vec::new(), awaited: Awaited::Nothing }
    }

    /// The first packet for a plugin.
    pub(super) fn begin(&mut self, plugin: &[u8], data: &[u8]) -> Result<Vec<u8>, Error> {
        let password = self.password.as_bytes();
        // A NUL may follow it.
        self.nonce = data[..data.len().min(NONCE_BYTES)].to_vec();
        let has_tls = matches!(self.protection, Protection::Tls | Protection::VerifiedTls);
        let reply;
        (reply, self.awaited) = match plugin {
            b"mysql_native_password" => (
                scramble_native(&self.nonce, password).map_or(Vec::new(), Vec::from),
                Awaited::Nothing,
            ),
            b"caching_sha2_password" => (
                scramble_sha256(&self.nonce, password).map_or(Vec::new(), Vec::from),
                Awaited::CacheResult,
            ),
            b"sha256_password" if has_tls || password.is_empty() => {
                (self.plain(), Awaited::Nothing)
            }
            b"sha256_password" => (vec![SEND_SHA256_KEY], Awaited::PublicKey),
            // Its nonce is longer, and a NUL at the end is a part of it.
            b"client_ed25519" => {
                (create_response_for_ed25519(password, data).into(), Awaited::Nothing)
            }
            // The server asks the kernel who we are.
            b"auth_socket" => (Vec::new(), Awaited::Nothing),
            b"mysql_clear_password" | b"dialog" if self.protection != Protection::VerifiedTls => {
                return Err(LoginError::Unverified.into());
            }
            b"mysql_clear_password" => (self.plain(), Awaited::Nothing),
            // Its first question, which may be left out, is taken to be for the password.
            b"dialog" => (self.plain(), Awaited::SecondQuestion),
            _ => {
                let name = String::from_utf8_lossy(plugin).chars().take(64).collect();
                return Err(LoginError::UnknownPlugin(name).into());
            }
        };
        Ok(reply)
    }

    /// For a packet that is no verdict.
    pub(super) fn answer(&mut self, packet: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let reply;
        (reply, self.awaited) = match (packet, self.awaited) {
            ([SWITCH], _) => return self.begin(b"mysql_old_password", &[]).map(Some),
            ([SWITCH, request @ ..], _) => {
                let end = memchr::memchr(0, request).ok_or_else(unexpected)?;
                return self.begin(&request[..end], &request[end + 1..]).map(Some);
            }
            ([MORE, WAS_CACHED], Awaited::CacheResult) => return Ok(None),
            ([MORE, SEND_PASSWORD], Awaited::CacheResult) => match self.protection {
                Protection::None => (vec![SEND_KEY], Awaited::PublicKey),
                _ => (self.plain(), Awaited::Nothing),
            },
            ([MORE, key @ ..], Awaited::PublicKey) => (self.sealed(key)?, Awaited::Nothing),
            (_, Awaited::SecondQuestion) => return Err(LoginError::SecondQuestion.into()),
            _ => return Err(unexpected()),
        };
        Ok(Some(reply))
    }

    fn plain(&self) -> Vec<u8> {
        [self.password.as_bytes(), &[0]].concat()
    }

    /// The password, bound to this login and readable only with the server's private key.
    fn sealed(&self, key: &[u8]) -> Result<Vec<u8>, Error> {
        let bytes = self.plain().into_iter().zip(self.nonce.iter().cycle());
        let mixed = Vec::from_iter(bytes.map(|(byte, mask)| byte ^ mask));
        let key = Rsa::public_key_from_pem(key).map_err(|_| unexpected())?;
        let mut sealed = vec![0; key.size() as usize];
        key.public_encrypt(&mixed, &mut sealed, Padding::PKCS1_OAEP)
            .map_err(|_| LoginError::Unsealable)?;
        Ok(sealed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reply to the last of these packets.
    fn reply(protection: Protection, packets: &[&[u8]]) -> Result<Option<Vec<u8>>, LoginError> {
        let mut exchange = Exchange::new("pw", protection);
        let last = packets.iter().try_fold(None, |_, packet| exchange.answer(packet));
        last.map_err(|error| match error {
            Error::Other(error) => *error.downcast().unwrap(),
            other => panic!("{other}"),
        })
    }

    #[test]
    fn a_clear_password_goes_only_to_a_verified_server_and_only_once() {
        let (asking, question) = (&b"\xfedialog\0\x04Password: "[..], &b"\x04Code: "[..]);
        for packets in [&[&b"\xfemysql_clear_password\0"[..]][..], &[asking], &[b"\xfedialog\0"]] {
            assert_eq!(reply(Protection::VerifiedTls, packets), Ok(Some(b"pw\0".to_vec())));
            for protection in [Protection::None, Protection::UnixSocket, Protection::Tls] {
                assert_eq!(reply(protection, packets), Err(LoginError::Unverified));
            }
        }
        assert_eq!(
            reply(Protection::VerifiedTls, &[asking, question]),
            Err(LoginError::SecondQuestion)
        );
    }

    #[test]
    fn a_nonce_of_ed25519_that_ends_in_nul_is_signed_whole() {
        let nonce = [0; 32];
        let signed = reply(Protection::None, &[&[&b"\xfeclient_ed25519\0"[..], &nonce].concat()]);
        assert_eq!(signed, Ok(Some(create_response_for_ed25519(b"pw", &nonce).into())));
    }
}
