use std::cell::Cell;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use reqsign_aws_v4::Credential;

use super::aws::region_in;
use super::cache::Cache;
use super::{Presign, Token};
use crate::model::Fault;

/// With the key and the moment of AWS's test suite for Signature Version 4.
fn signature(request: &Presign, session_token: Option<&str>) -> String {
    let credential = Credential {
        access_key_id: "AKIDEXAMPLE".into(),
        secret_access_key: "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY".into(),
        session_token: session_token.map(Into::into),
        expires_in: None,
    };
    let url = request.signed(&credential, UNIX_EPOCH + Duration::from_secs(1_440_938_160)).unwrap();
    url.rsplit_once("&X-Amz-Signature=").unwrap().1.to_owned()
}

#[test]
#[rustfmt::skip]
fn signatures_are_those_of_the_published_test_suite() {
    let session = "6e86291e8372ff2a2260956d9b8aae1d763fbf315fa00fa31553b73ebf194267";
    let unreserved = "-._~0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    for (query, token, want) in [
        (&[][..], None, "e93c787ed7f371d5c6b165c1b38ede9550f4dce4144713e844b25b7192d3865d"),
        (&[], Some(session), "7ff2b50b376cb4d151970630573d6291dc128cc5c2a12ffb237f73cc53f67b6c"),
        (&[("Param2", "value2"), ("Param1", "value1")], None, "86012e2c9ad4d77369f5d81c11f75158aae4f895a085212cc6d3f923d300bed5"),
        (&[("\u{1234}", "bar")], None, "0bdd809b1519ac4f0c1dc3540e2cc46bd0c7f778eda408b2ebf3b913d21ff600"),
        (&[(unreserved, unreserved)], None, "8e76a88a7433637b12778d5592799b29ad21ecd6cf6325051c21d86f0acda2bf"),
    ] {
        let (host, life) = ("example.amazonaws.com", Duration::from_secs(3600));
        let request = Presign { service: "service", region: "us-east-1", host, query, life };
        assert_eq!(signature(&request, token), want, "{query:?}");
    }
}

/// As aws-msk-iam-sasl-signer-python 1.0.2 and botocore's `generate_db_auth_token` gave them.
#[test]
#[rustfmt::skip]
fn signatures_for_msk_and_rds_are_those_of_amazons_libraries() {
    let msk = ("kafka-cluster", "kafka.eu-west-1.amazonaws.com", &[("Action", "kafka-cluster:Connect")][..]);
    let rds = ("rds-db", "db.example.com:3306", &[("Action", "connect"), ("DBUser", "c dc@é")][..]);
    for ((service, host, query), token, want) in [
        (msk, None, "f28e8f5d58461eadd7f29727b37c00ba271af034a7d0c0c1510fa07467b22862"),
        (msk, Some("a/b+c=="), "76e6595c4795891e22663a18cd8dd6d90be18ae37437f94d25a3babe99e84a19"),
        (rds, None, "8b044f63e6032cae33514cceb710fa1ebdd18edfaec968fc0c6b0c1eb008a78d"),
    ] {
        let request = Presign { service, region: "eu-west-1", host, query, life: Duration::from_secs(900) };
        assert_eq!(signature(&request, token), want, "{service}");
    }
}

#[test]
fn the_region_is_read_from_amazons_names_only() {
    for (host, want) in [
        ("b-1.my-app-1.x1y2z3.c2.kafka.eu-west-1.amazonaws.com", Some("eu-west-1")),
        ("boot-x1y2.c1.kafka-serverless.us-gov-east-1.amazonaws.com", Some("us-gov-east-1")),
        ("b-2.a.b.c3.kafka.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
        ("my-db-1.cluster-x1.AP-SOUTHEAST-2.rds.amazonaws.com", Some("ap-southeast-2")),
        ("my-db-1.x1.rds.cn-northwest-1.amazonaws.com.cn", Some("cn-northwest-1")),
        ("kafka.eu-west-1.example.com", None),
    ] {
        assert_eq!(region_in(host).as_deref(), want, "{host}");
    }
}

#[test]
fn a_credential_is_renewed_at_half_its_life_and_used_to_its_end_if_that_fails() {
    let (cache, fetches) = (Cache::new(), Cell::new(0));
    let at = |second| UNIX_EPOCH + Duration::from_secs(second);
    let get = |second, is_up: bool| {
        let fetch = || {
            fetches.set(fetches.get() + 1);
            is_up.then_some((second, at(second + 100))).ok_or(Fault::unavailable("down", ""))
        };
        (cache.get(&"key", || at(second), fetch).ok(), fetches.get())
    };
    assert_eq!([get(0, true), get(49, true)], [(Some(0), 1); 2]);
    assert_eq!(get(50, true), (Some(50), 2));
    assert_eq!([get(110, false), get(119, false)], [(Some(50), 3); 2]);
    assert_eq!([get(149, false), get(150, false)], [(Some(50), 4), (None, 5)]);
    assert_eq!(get(151, true), (Some(151), 6));
    cache.forget(&"key");
    assert_eq!(get(152, true), (Some(152), 7));
}

fn jwt(claims: &str) -> String {
    format!("e30.{}.s3cret", base64_simd::URL_SAFE_NO_PAD.encode_to_string(claims))
}

#[test]
fn a_token_ends_when_it_or_its_issuer_says_whichever_is_sooner() {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let ending_in = |minutes: u64| jwt(&format!(r#"{{"exp":{}}}"#, now + minutes * 60));
    for (text, told, minutes) in [
        (ending_in(20), Some(3600), 20),
        (ending_in(90), Some(3600), 60),
        (ending_in(20), None, 20),
        (jwt(r#"{"exp":1}"#), Some(3600), 60),
        (jwt(r#"{"exp":1e300}"#), Some(u64::MAX), 24 * 60),
        ("opaque".into(), None, 1),
    ] {
        let ends = Token::new(&text, told.map(Duration::from_secs)).unwrap().ends;
        assert_eq!((ends.duration_since(UNIX_EPOCH).unwrap().as_secs() - now) / 60, minutes);
    }
}

#[test]
fn a_token_file_may_be_saved_in_any_way_and_is_never_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        Token::from_file(file.path(), "the setting")
    };
    for bytes in [&b"ab"[..], b"\xef\xbb\xbfab\r\n\r\n", b" ab\n", b"\xff\xfea\0b\0\r\0\n\0"] {
        assert_eq!(read(bytes).unwrap().reveal(), "ab");
    }
    for (text, told) in [
        ("", "no token"),
        ("Bearer s3cret", "no token"),
        (r#"{"access_token":"s3cret"}"#, "no token"),
        (r#""s3cret""#, "no token"),
        ("s3cret\r\nHost:x", "no token"),
        ("s3cret\x01a=b", "no token"),
        (&jwt(r#"{"exp":1}"#), "ended"),
    ] {
        let fault = read(text.as_bytes()).err().unwrap().to_string();
        assert!(fault.contains(told) && !fault.contains("s3cret"), "{fault}");
    }
}

#[test]
fn a_token_endpoint_is_named_without_its_password_or_query() {
    for url in ["http://127.0.0.1:1/t?key=a@s3cret", "http://me:s3cret@127.0.0.1:1/t"] {
        let (id, secret, scope, audience, tls) = Default::default();
        let client = super::OidcClient {
            url: url.into(),
            id,
            secret,
            scope,
            audience,
            tls,
            settings: [""; 4],
        };
        let fault = client.token().err().unwrap().to_string();
        assert!(fault.contains("endpoint 127.0.0.1:1/t:") && !fault.contains("s3cret"), "{fault}");
    }
}
