//! Java's own format: entries in the clear, each key masked by its password, and a digest of all.
//!
//! The crate `jks` cannot read a trust store without its password, takes only ASCII passwords, and
//! allocates whatever a damaged length says.

use openssl::pkey::{PKey, Private};
use openssl::sha::sha1;
use openssl::x509::X509;

use super::{Contents, Unreadable};

pub(super) const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const VERSION: usize = 2;
/// The kinds of entry.
const KEY: usize = 1;
const TRUSTED: usize = 2;
const DATE_BYTES: usize = 8;
const DIGEST_BYTES: usize = 20;
/// The format hashes this between the password and the entries.
const FIXED_SALT: &[u8] = b"Mighty Aphrodite";

/// Without a password the digest is not tested, as in Java.
pub(super) fn read(
    bytes: &[u8],
    password: &str,
    key_passwords: &[&str],
) -> Result<Contents, Unreadable> {
    let (body, digest) = bytes.split_last_chunk::<DIGEST_BYTES>().ok_or(Unreadable::Damaged)?;
    let contents = entries(&mut StoreBytes(body), key_passwords).ok_or(Unreadable::Damaged)?;
    if !password.is_empty() && sha1(&[&utf16(password), FIXED_SALT, body].concat()) != *digest {
        return Err(Unreadable::WrongPassword);
    }
    Ok(contents)
}

fn entries(input: &mut StoreBytes, key_passwords: &[&str]) -> Option<Contents> {
    let mut contents = Contents::default();
    input.take(MAGIC.len())?;
    input.number(4).filter(|&version| version == VERSION)?;
    for _ in 0..input.number(4)? {
        let (kind, _alias, _date) = (input.number(4)?, input.sized(2)?, input.take(DATE_BYTES)?);
        match kind {
            TRUSTED => contents.certificates.push(input.certificate()?),
            KEY => {
                let masked = masked_key(input.sized(4)?)?;
                let key = key_passwords.iter().find_map(|password| unmask(masked, password));
                contents.has_locked_key |= key.is_none();
                contents.keys.extend(key);
                // Java trusts a key's own certificate, and not those that vouch for it.
                for index in 0..input.number(4)? {
                    let Contents { certificates, issuers, .. } = &mut contents;
                    if index == 0 { certificates } else { issuers }.push(input.certificate()?);
                }
            }
            _ => return None,
        }
    }
    input.0.is_empty().then_some(contents)
}

/// It follows its algorithm, which is always the same, in PKCS #8's `EncryptedPrivateKeyInfo`.
fn masked_key(info: &[u8]) -> Option<&[u8]> {
    let mut fields = StoreBytes(StoreBytes(info).der_value()?);
    fields.der_value().and_then(|_algorithm| fields.der_value())
}

/// A salt, the key under a mask that is hashed from the salt, and a digest of the key.
fn unmask(masked: &[u8], password: &str) -> Option<PKey<Private>> {
    let (&salt, rest) = masked.split_first_chunk::<DIGEST_BYTES>()?;
    let (masked, digest) = rest.split_last_chunk::<DIGEST_BYTES>()?;
    let password = utf16(password);
    let hash = |bytes: &[u8]| sha1(&[&password, bytes].concat());
    let mask = std::iter::successors(Some(hash(&salt)), |last| Some(hash(last))).flatten();
    let key = Vec::from_iter(masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask));
    (hash(&key) == *digest).then(|| PKey::private_key_from_pkcs8(&key).ok())?
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

struct StoreBytes<'a>(&'a [u8]);

impl<'a> StoreBytes<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn number(&mut self, bytes: usize) -> Option<usize> {
        Some(self.take(bytes)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// What follows a length of so many bytes.
    fn sized(&mut self, bytes: usize) -> Option<&'a [u8]> {
        self.number(bytes).and_then(|length| self.take(length))
    }

    fn certificate(&mut self) -> Option<X509> {
        self.sized(2).and_then(|_kind| X509::from_der(self.sized(4)?).ok())
    }

    fn der_value(&mut self) -> Option<&'a [u8]> {
        match *self.take(2)? {
            [_tag, length @ ..=0x7f] => self.take(length.into()),
            [_tag, bytes @ 0x81..=0x84] => self.sized(usize::from(bytes - 0x80)),
            _ => None,
        }
    }
}
