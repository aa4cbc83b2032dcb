//! Kerberos tickets, from a keytab or from a cache that another program fills.
//!
//! librdkafka logs in with whatever the process's default cache holds. So the tickets from a keytab
//! go there too, and a process has one principal. MIT's library fetches a new ticket when it is
//! asked for one that is past half of its life.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr::null_mut;
use std::time::Duration;

use libgssapi::context::{ClientCtx, CtxFlags};
use libgssapi::credential::Cred;
use libgssapi::error::{Error, MajorFlags};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE};
use libgssapi_sys as gss;
use parking_lot::Mutex;

use super::{Pairs, trimmed};
use crate::model::{Fault, Symptom};

const CACHE: &str = "KRB5CCNAME";
/// Of MIT's error codes.
const KDC_UNREACHABLE: u32 = -1_765_328_228_i32 as u32;

/// Keeps tickets in memory, unless the user names a cache: the default file may hold the user's own
/// tickets, or lie on a read-only disk.
///
/// # Safety
///
/// No other thread may exist.
pub(crate) unsafe fn choose_ticket_cache() {
    if std::env::var_os(CACHE).is_none_or(|name| name.is_empty()) {
        // SAFETY: no other thread can read the environment.
        unsafe { std::env::set_var(CACHE, "MEMORY:binwake") };
    }
}

pub(in crate::kafka) struct Kerberos {
    service: String,
    /// By default, the first of the keytab, or that of the cache.
    principal: Option<String>,
    keytab: Option<String>,
}

pub(in crate::kafka) struct Ticket {
    credential: Cred,
    pub left: Duration,
}

impl Kerberos {
    pub(super) fn new(properties: &Pairs) -> Self {
        let get = |name| trimmed(properties, &format!("sasl.kerberos.{name}"));
        let service = get("service.name").unwrap_or("kafka".into());
        Self { service, principal: get("principal"), keytab: get("keytab") }
    }

    pub(super) fn for_librdkafka(&self) -> [(String, String); 2] {
        [
            ("sasl.kerberos.service.name".into(), self.service.clone()),
            // It would run `kinit` in a shell.
            ("sasl.kerberos.min.time.before.relogin".into(), "0".into()),
        ]
    }

    /// It may block on the KDC.
    pub(in crate::kafka) fn ticket(&self) -> Result<Ticket, Fault> {
        /// Or each of many clients would ask the KDC, and empty the cache under the others.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        let ticket = self
            .acquire()
            .and_then(|credential| credential.lifetime().map(|left| Ticket { credential, left }));
        ticket.map_err(|error| self.fault(&error).with(Symptom::LoginRefused))
    }

    pub(in crate::kafka) fn context(&self, ticket: Ticket, host: &str) -> Result<ClientCtx, Error> {
        let broker = format!("{}@{host}", self.service);
        let broker = Name::new(broker.as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE))?;
        let flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_INTEG_FLAG;
        Ok(ClientCtx::new(Some(ticket.credential), broker, flags, Some(GSS_MECH_KRB5)))
    }

    /// `libgssapi` has no call that takes a keytab.
    fn acquire(&self) -> Result<Cred, Error> {
        let places =
            [(c"ccache", std::env::var(CACHE).ok()), (c"client_keytab", self.keytab.clone())];
        let places =
            places.into_iter().filter_map(|(key, it)| Some((key, CString::new(it?).ok()?)));
        let places = Vec::from_iter(places);
        let mut elements = Vec::from_iter(places.iter().map(|(key, value)| {
            gss::gss_key_value_element_desc { key: key.as_ptr(), value: value.as_ptr() }
        }));
        let store = gss::gss_key_value_set_desc {
            count: elements.len() as _,
            elements: elements.as_mut_ptr(),
        };
        let (mut major, mut minor, mut name, mut credential) = (0, 0, null_mut(), null_mut());
        // SAFETY: the calls only read the principal, the store and the library's constants, which
        // outlive them. The name is released once, and the credential has no other owner.
        unsafe {
            if let Some(principal) = &self.principal {
                let (length, value) = (principal.len(), principal.as_ptr().cast_mut().cast());
                let mut text = gss::gss_buffer_desc { length, value };
                major =
                    gss::gss_import_name(&mut minor, &mut text, gss::GSS_C_NT_USER_NAME, &mut name);
            }
            // With more mechanisms, the error of the last would hide that of Kerberos.
            let (length, elements) =
                (GSS_MECH_KRB5.len() as _, GSS_MECH_KRB5.as_ptr().cast_mut().cast());
            let mut kerberos = gss::gss_OID_desc { length, elements };
            let mut mechanisms = gss::gss_OID_set_desc { count: 1, elements: &mut kerberos };
            if major == 0 {
                major = gss::gss_acquire_cred_from(
                    &mut minor,
                    name,
                    gss::_GSS_C_INDEFINITE,
                    &mut mechanisms,
                    gss::GSS_C_INITIATE as _,
                    &store,
                    &mut credential,
                    null_mut(),
                    null_mut(),
                );
            }
            gss::gss_release_name(&mut 0, &mut name);
            match major {
                0 => Ok(Cred::from_c(credential)),
                _ => Err(Error { major: MajorFlags::from_bits_retain(major), minor }),
            }
        }
    }

    fn fault(&self, error: &Error) -> Fault {
        let whose = self.principal.as_ref().map(|it| format!(" for {it}")).unwrap_or_default();
        let what = format!("cannot get a Kerberos ticket{whose}: {error}");
        if error.minor == KDC_UNREACHABLE {
            let fix = "check that the KDC runs, and its address in /etc/krb5.conf or KRB5_CONFIG";
            return Fault::unavailable(what, fix);
        }
        let Some(keytab) = &self.keytab else {
            let fix = "set the Kafka property sasl.kerberos.keytab, or run kinit and name its cache \
                       in KRB5CCNAME";
            return Fault::refused(what, fix);
        };
        if let Err(error) = std::fs::File::open(keytab.trim_start_matches("FILE:")) {
            let what = format!("cannot read sasl.kerberos.keytab = {keytab}: {error}");
            return Fault::refused(what, "correct the path, or let this user read the file");
        }
        Fault::refused(
            what,
            format!(
                "check that {keytab} has a current key of sasl.kerberos.principal (klist -k), the \
                 realm in /etc/krb5.conf, and the clock. One process has one principal, which a \
                 cache in KRB5CCNAME must have too"
            ),
        )
    }
}
