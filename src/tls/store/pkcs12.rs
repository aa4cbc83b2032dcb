//! PKCS #12, by OpenSSL.
//!
//! Its one call for a whole store gives only the first key, and fails if that has a password of its
//! own. So the certificates are asked for alone, and each key is opened by itself.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use foreign_types::ForeignType;
use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::stack::Stack;
use openssl::x509::X509;

use super::{Contents, Unreadable};

/// The DER of `pkcs8ShroudedKeyBag`'s identifier, and the tag of the encrypted key that follows it.
const KEY_BAG: &[u8] = b"\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02\xa0";
/// OpenSSL's reason `PKCS12_R_MAC_VERIFY_FAILURE`.
const WRONG_MAC: i32 = 113;

pub(super) fn read(
    bytes: &[u8],
    password: &str,
    key_passwords: &[&str],
) -> Result<Contents, Unreadable> {
    #[cfg(openssl_providers)]
    load_legacy_ciphers();
    let store = Pkcs12::from_der(bytes).map_err(|_| Unreadable::Damaged)?;
    let terminated = CString::new(password).map_err(|_| Unreadable::WrongPassword)?;
    // Java passes over the password of a store that has none.
    let certificates = certificates(&store, &terminated)
        .or_else(|error| certificates(&store, c"").map_err(|_| error))
        .map_err(|error| match error.errors().iter().any(|it| it.reason_code() == WRONG_MAC) {
            true => Unreadable::WrongPassword,
            false => Unreadable::Cipher,
        })?;
    let mut contents = Contents { certificates, ..Contents::default() };
    for key in encrypted_keys(bytes) {
        let mut passwords = key_passwords.iter().filter(|it| !it.contains('\0'));
        let key = passwords
            .find_map(|it| PKey::private_key_from_pkcs8_passphrase(key, it.as_bytes()).ok());
        contents.has_locked_key |= key.is_none();
        contents.keys.extend(key);
    }
    // Tools other than keytool may leave a key plain, or encrypt it along with the certificates.
    if contents.keys.is_empty() && !key_passwords.is_empty() {
        contents.keys.extend(store.parse2(password).ok().and_then(|whole| whole.pkey));
    }
    Ok(contents)
}

/// Java 8 encrypts certificates with RC2, which OpenSSL 3 keeps in a module. TLS takes nothing from it.
#[cfg(openssl_providers)]
fn load_legacy_ciphers() {
    use openssl::provider::Provider;
    static LEGACY: std::sync::OnceLock<Option<Provider>> = std::sync::OnceLock::new();
    LEGACY.get_or_init(|| Provider::try_load(None, "legacy", true).ok());
}

fn certificates(store: &Pkcs12, password: &CStr) -> Result<Vec<X509>, ErrorStack> {
    // What an earlier call has left would pass for this one's.
    drop(ErrorStack::get());
    let list = Stack::<X509>::new()?;
    // SAFETY: the store, the password and the list outlive the call, and the key and its certificate
    // may be null. OpenSSL adds to a list that it is given, and neither frees nor replaces it.
    let outcome = unsafe {
        let (store, password) = (store.as_ptr(), password.as_ptr());
        openssl_sys::PKCS12_parse(store, password, null_mut(), null_mut(), &mut list.as_ptr())
    };
    if outcome == 1 { Ok(list.into_iter().collect()) } else { Err(ErrorStack::get()) }
}

/// Each reaches to the end of the store: OpenSSL reads as much as the key's own length says.
fn encrypted_keys(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memmem::find_iter(bytes, KEY_BAG).filter_map(|start| {
        let (length, rest) = bytes[start + KEY_BAG.len()..].split_first()?;
        rest.get(usize::from(length.saturating_sub(0x80))..)
    })
}
