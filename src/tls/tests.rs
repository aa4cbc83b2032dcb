use std::os::unix::net::UnixStream;

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::ssl::{SslAcceptor, SslMethod, SslStream};
use openssl::symm::Cipher;
use openssl::x509::X509Name;
use openssl::x509::extension::SubjectAlternativeName;

use super::*;

/// It is its own authority.
fn self_signed(name: &str, address: &str) -> ClientCertificate {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
    let key = PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
    let mut subject = X509Name::builder().unwrap();
    subject.append_entry_by_text("O", name).unwrap();
    let (subject, mut leaf) = (subject.build(), X509::builder().unwrap());
    leaf.set_version(2).unwrap();
    leaf.set_subject_name(&subject).unwrap();
    leaf.set_issuer_name(&subject).unwrap();
    leaf.set_not_before(&Asn1Time::from_unix(0).unwrap()).unwrap();
    leaf.set_not_after(&Asn1Time::days_from_now(1).unwrap()).unwrap();
    leaf.set_pubkey(&key).unwrap();
    let context = leaf.x509v3_context(None, None);
    let names = SubjectAlternativeName::new().dns(name).ip(address).build(&context).unwrap();
    leaf.append_extension(names).unwrap();
    leaf.sign(&key, MessageDigest::sha256()).unwrap();
    ClientCertificate { chain: vec![leaf.build()], key }
}

fn pem(certificate: &ClientCertificate) -> String {
    String::from_utf8(certificate.chain[0].to_pem().unwrap()).unwrap()
}

fn over_tls(properties: &[(&str, &str)]) -> Vec<(String, String)> {
    let all = [("security.protocol", "SSL")].iter().chain(properties);
    all.map(|&(name, value)| (name.into(), value.into())).collect()
}

fn refusal(tls: &Tls, host: &str, server: &ClientCertificate) -> Option<String> {
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    acceptor.set_certificate(&server.chain[0]).and(acceptor.set_private_key(&server.key)).unwrap();
    let (ours, theirs) = UnixStream::pair().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| acceptor.build().accept(theirs).is_ok());
        let session = Connector::new(tls).unwrap().session(host).unwrap();
        let mut stream = SslStream::new(session, ours).unwrap();
        stream.connect().err().map(|_| distrust(stream.ssl()).unwrap().to_string())
    })
}

#[test]
fn a_server_is_held_to_its_authority_and_name_as_asked() {
    use Verify::{Authority, AuthorityAndName, Nothing};
    let (server, stranger) =
        (self_signed("db.test", "127.0.0.7"), self_signed("other.test", "127.0.0.8"));
    for (verify, authority, host, reason) in [
        (Nothing, None, "any.test", None),
        (Nothing, Some(&stranger), "any.test", None),
        (Authority, None, "db.test", Some("certificate verify failed")),
        (Authority, Some(&stranger), "db.test", Some("certificate verify failed")),
        (Authority, Some(&server), "any.test", None),
        (AuthorityAndName, Some(&server), "db.test", None),
        (AuthorityAndName, Some(&server), "127.0.0.7", None),
        (AuthorityAndName, Some(&server), "any.test", Some("hostname mismatch")),
        (AuthorityAndName, Some(&server), "127.0.0.8", Some("address mismatch")),
    ] {
        let authorities = authority.map(|it| it.chain.clone()).unwrap_or_default();
        match (refusal(&Tls { verify, authorities, ..Tls::default() }, host, &server), reason) {
            (None, None) => {}
            (Some(told), Some(reason)) if told.contains(reason) => {}
            other => panic!("{verify:?} {host}: {other:?}"),
        }
    }
}

/// A pipeline's first contact with Kafka is librdkafka's, which would hide a lax check here.
#[test]
fn a_broker_is_held_to_its_authority_and_name_unless_the_user_waives_that() {
    let [broker, impostor] = [(); 2].map(|()| self_signed("broker.test", "127.0.0.7"));
    let (own, other, file) =
        (pem(&broker), pem(&impostor), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, &own).unwrap();
    let (own, other) = (("ssl.ca.pem", own.as_str()), ("ssl.ca.pem", other.as_str()));
    let any_name = ("ssl.endpoint.identification.algorithm", "none");
    for (host, properties, is_trusted) in [
        ("broker.test", vec![own], true),
        ("broker.test.", vec![own], true),
        ("broker.test", vec![("ssl.ca.location", file.path().to_str().unwrap())], true),
        ("broker.test", vec![], false),
        ("broker.test", vec![other], false),
        ("broker.test", vec![other, any_name], false),
        ("other.test", vec![own], false),
        ("127.0.0.1", vec![own], false),
        ("other.test", vec![own, any_name], true),
        ("other.test", vec![("enable.ssl.certificate.verification", "false")], true),
    ] {
        let tls = Tls::from_properties(&over_tls(&properties)).unwrap().unwrap();
        assert_eq!(refusal(&tls, host, &broker).is_none(), is_trusted, "{host} {properties:?}");
    }
}

#[test]
fn librdkafka_gets_the_key_unlocked_and_a_wrong_password_is_told_without_secrets() {
    let client = self_signed("client.test", "127.0.0.7");
    let locked = client.key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_256_cbc(), b"s3cret");
    let (certificate, locked) = (pem(&client), String::from_utf8(locked.unwrap()).unwrap());
    let with = |password| {
        let key = [("ssl.key.pem", &*locked), ("ssl.key.password", password)];
        for_librdkafka(&over_tls(&[("ssl.certificate.pem", &certificate), key[0], key[1]]))
    };
    let plain = String::from_utf8(client.key.private_key_to_pem_pkcs8().unwrap()).unwrap();
    let wanted = over_tls(&[("ssl.certificate.pem", &certificate), ("ssl.key.pem", &plain)]);
    assert_eq!(with("s3cret").unwrap(), wanted);
    let told = with("s3cret?").unwrap_err().to_string();
    assert!(told.contains("`ssl.key.pem`") && told.contains("ssl.key.password"), "{told}");
    assert!(!told.contains("s3cret") && !told.contains("BEGIN"), "{told}");
}

#[test]
#[cfg(openssl_providers)]
fn a_provider_that_cannot_be_loaded_is_named() {
    let with = |providers| for_librdkafka(&over_tls(&[("ssl.providers", providers)]));
    assert!(with("legasy").unwrap_err().what.contains("cannot load legasy"));
    assert!(with("default, legacy").is_ok());
}
