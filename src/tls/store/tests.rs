//! The stores are keytool's own, from Java 8 and 17: see tests/stores/make.

use openssl::nid::Nid;

use super::*;

const STORE: &str = "s3cret-store";
const NOT_ASCII: &str = "s3cret-störe€";

fn store(file: &str) -> NamedBytes {
    let path = format!("{}/tests/stores/{file}", env!("CARGO_MANIFEST_DIR"));
    NamedBytes::read("the store".into(), path.as_ref()).unwrap()
}

fn password(name: &str, text: &str) -> Password {
    Password { name: name.into(), text: text.into() }
}

fn names(certificates: &[X509]) -> Vec<&str> {
    fn name(it: &X509) -> &str {
        let entry = it.subject_name().entries_by_nid(Nid::COMMONNAME).next().unwrap();
        str::from_utf8(entry.data().as_slice()).unwrap()
    }
    certificates.iter().map(name).collect()
}

fn trusted(store: &NamedBytes, text: &str) -> Result<Vec<X509>, Fault> {
    authorities(store, &password("STORE_PASSWORD", text))
}

fn client(
    store: &NamedBytes,
    [text, of_key]: [&str; 2],
    authorities: &[X509],
) -> Result<ClientCertificate, Fault> {
    let (own, of_key) = (password("STORE_PASSWORD", text), password("KEY_PASSWORD", of_key));
    client_certificate(store, &own, &of_key, authorities)
}

#[test]
fn a_trust_store_gives_all_its_authorities() {
    let both = &["other", "root"][..];
    for (file, password, wanted) in [
        ("trust-8.jks", STORE, both),
        ("trust-8.jks", "", both),
        ("trust-17.jks", NOT_ASCII, both),
        ("trust-8.p12", STORE, both),
        ("trust-17.p12", STORE, both),
        ("open.p12", "", &["root"]),
        ("open.p12", "changeit", &["root"]),
        ("keys-8.jks", "", &["client", "other", "root", "stranger"]),
    ] {
        let found = trusted(&store(file), password).unwrap();
        let mut found = names(&found);
        found.sort_unstable();
        assert_eq!(found, wanted, "{file}");
    }
}

#[test]
fn of_several_keys_the_one_from_a_trusted_authority_is_taken_with_its_chain() {
    let roots = trusted(&store("trust-8.jks"), "").unwrap();
    for (file, passwords) in [
        ("keys-8.jks", [STORE, "s3cret-key"]),
        ("keys-17.jks", [NOT_ASCII, ""]),
        ("keys-8.p12", [STORE, ""]),
        ("keys-17.p12", [STORE, "one that no key has"]),
    ] {
        for root in roots.chunks(1) {
            let ClientCertificate { chain, key } = client(&store(file), passwords, root).unwrap();
            let wanted = match names(root)[0] {
                "root" => &["client", "middle", "root"][..],
                _ => &["stranger", "other"],
            };
            assert_eq!(names(&chain), wanted, "{file}");
            assert!(chain[0].public_key().unwrap().public_eq(&key), "{file}");
        }
    }
    let found = client(&store("two-passwords.p12"), [STORE, "s3cret-key"], &roots).unwrap();
    assert_eq!(names(&found.chain), ["client"]);
}

#[test]
fn each_mistake_names_its_cause_and_its_setting() {
    for (file, passwords, cause, fix) in [
        ("keys-8.jks", ["s3cret?", ""], "password is wrong", "check STORE_PASSWORD"),
        ("keys-17.p12", ["s3cret?", ""], "password is wrong", "check STORE_PASSWORD"),
        ("keys-17.p12", ["s3cret\0", "\0"], "password is wrong", "check STORE_PASSWORD"),
        ("keys-17.p12", ["", ""], "it has a password", "set STORE_PASSWORD"),
        ("keys-8.jks", [STORE, ""], "does not open", "set KEY_PASSWORD"),
        ("two-passwords.p12", [STORE, "s3cret\0"], "does not open", "set KEY_PASSWORD"),
        ("trust-17.p12", [STORE, ""], "no private key", "not the trust store"),
        ("trust.jceks", [STORE, ""], "JCEKS", "keytool -importkeystore"),
        ("make", [STORE, ""], "not a whole JKS", "keytool -list"),
    ] {
        let fault = client(&store(file), passwords, &[]).err().unwrap();
        assert!(
            fault.what.contains(cause) && fault.fix.in_general().contains(fix),
            "{file}: {fault}"
        );
        assert!(!fault.to_string().contains("s3cret"), "{fault}");
    }
}

#[test]
fn a_store_that_is_cut_short_or_changed_is_refused() {
    let whole = store("keys-8.jks").bytes;
    for at in (0..whole.len()).step_by(23) {
        let mut changed = whole.clone();
        changed[at] ^= 0xff;
        for bytes in [changed, whole[..at].to_vec()] {
            let store = NamedBytes { name: String::new(), bytes };
            assert!(client(&store, [STORE, "s3cret-key"], &[]).is_err(), "at {at}");
        }
    }
}
