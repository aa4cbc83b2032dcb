//! AWS_MSK_IAM. A middleman verifies each signature as MSK would, and shows the broker a JWT.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::{Arc, Mutex};

use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sha::sha256;
use openssl::sign::Signer;
use serde_json::json;
use tempfile::TempDir;

use super::super::acls::documented;
use super::middleman::{self, Login};
use super::{issuer, jwt, pipeline_with, stream_until};
use crate::support::{Outcome, Pipeline, Running, unique};

const ROLE: &str = "arn:aws:iam::123456789012:role/cdc";

#[derive(Default)]
struct Cluster {
    /// Whom the broker is shown.
    user: String,
    /// The id of each key that has signed well, with its session token.
    signers: BTreeSet<String>,
    /// On connections that had sent records.
    later_logins: usize,
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Each key's secret is `s3cret-` and its id.
fn signer_of(token: &[u8]) -> Option<String> {
    let url = String::from_utf8(base64_simd::URL_SAFE_NO_PAD.decode_to_vec(token).ok()?).ok()?;
    let query = url.strip_prefix("https://kafka.eu-west-1.amazonaws.com/?")?;
    let mut pairs = BTreeMap::from_iter(query.split('&').filter_map(|pair| pair.split_once('=')));
    let (signature, _) = (pairs.remove("X-Amz-Signature")?, pairs.remove("User-Agent")?);
    let query = Vec::from_iter(pairs.iter().map(|(name, it)| format!("{name}={it}"))).join("&");
    let (id, time) = (pairs["X-Amz-Credential"].split_once("%2F")?.0, pairs["X-Amz-Date"]);
    let (host, payload) = ("host:kafka.eu-west-1.amazonaws.com", hex(&sha256(b"")));
    let request = hex(&sha256(format!("GET\n/\n{query}\n{host}\n\nhost\n{payload}").as_bytes()));
    let scope = [&time[..8], "eu-west-1", "kafka-cluster", "aws4_request"];
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{}\n{request}", scope.join("/"));
    let hmac = |key: Vec<u8>, text: &str| {
        let key = PKey::hmac(&key).unwrap();
        Signer::new(MessageDigest::sha256(), &key)
            .unwrap()
            .sign_oneshot_to_vec(text.as_bytes())
            .unwrap()
    };
    let want = scope.into_iter().chain([&*text]).fold(format!("AWS4s3cret-{id}").into(), hmac);
    let is_good = hex(&want) == signature && pairs["Action"] == "kafka-cluster%3AConnect";
    is_good.then(|| format!("{id} {}", pairs.get("X-Amz-Security-Token").unwrap_or(&"")))
}

fn on_msk(session_seconds: i64) -> (Pipeline, Arc<Mutex<Cluster>>) {
    let (mut pipeline, user) = pipeline_with("AWS_MSK_IAM");
    let cluster = Arc::new(Mutex::new(Cluster { user, ..Cluster::default() }));
    let own = Arc::clone(&cluster);
    middleman::put_before(&mut pipeline, move |Login { token, has_produced, .. }| {
        let Some(signer) = signer_of(token) else { return };
        let mut cluster = own.lock().unwrap();
        cluster.signers.insert(signer);
        cluster.later_logins += usize::from(has_produced);
        let mut longer = (0..).map(|padding| jwt(&cluster.user, "kafka", session_seconds, padding));
        let jwt = longer.find(|jwt| jwt.len() + 2 >= token.len()).unwrap();
        // The scheme may have several spaces after it.
        token.copy_from_slice(format!("{jwt:>0$}", token.len()).as_bytes());
    });
    (pipeline, cluster)
}

/// With these variables of AWS's alone, and with STS at `aws`.
fn with_variables(mut command: Command, aws: &str, variables: &[(&str, &str)]) -> Command {
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
        command.env_remove(name);
    }
    command.envs([("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_ENDPOINT_URL", aws)]);
    command.envs([("HOME", "/nonexistent"), ("AWS_REGION", "eu-west-1")]);
    command.envs(variables.iter().copied());
    command
}

/// STS and a container's endpoint. The latter gives a new key each time.
fn aws(seconds: i64) -> String {
    let mut count = 0;
    issuer::serve(None, move |request| {
        let ends = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds);
        let assumed = |action: &str, id: &str| {
            let credentials = format!(
                "<Credentials><AccessKeyId>{id}</AccessKeyId><SecretAccessKey>s3cret-{id}</SecretAccessKey>\
                 <SessionToken>a/b</SessionToken><Expiration>{ends}</Expiration></Credentials>"
            );
            (200, format!("<R><{action}Result>{credentials}</{action}Result></R>"))
        };
        let has = |texts: &[&str]| texts.iter().all(|text| request.contains(text));
        if has(&["GET /pod ", "authorization: s3cret-pod\r"]) {
            count += 1;
            let (id, secret) = (format!("POD{count}"), format!("s3cret-POD{count}"));
            let key = json!({"AccessKeyId": id, "SecretAccessKey": secret, "Token": "t", "Expiration": ends});
            (200, key.to_string())
        } else if has(&["WebIdentityToken=s3cret-pod&", "role%2Fcdc"]) {
            assumed("AssumeRoleWithWebIdentity", "WEB")
        } else if has(&["Credential=ENV/", "/us-west-2/sts/", "role%2Fcdc", "ExternalId=outside"]) {
            assumed("AssumeRole", "ASSUMEDROLE000000000")
        } else {
            (403, "<R><Error><Code>AccessDenied</Code><Message>no</Message></Error></R>".into())
        }
    })
}

#[test]
fn sessions_are_renewed_with_new_keys_on_the_same_connection_or_for_a_new_principal() {
    let ((pipeline, cluster), aws, successor) = (on_msk(6), aws(6), unique("user"));
    pipeline.kafka.allow(&successor, &documented(&pipeline, "A pipeline"));
    let variables = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*format!("{aws}/pod")),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "s3cret-pod"),
    ];
    let command = pipeline.command("run", &["--log-level", "trace"]);
    let running = Running::spawn(&mut with_variables(command, &aws, &variables)).ready();
    stream_until(&pipeline, &running, || {
        let mut cluster = cluster.lock().unwrap();
        if cluster.later_logins > 0 {
            cluster.user.clone_from(&successor);
        }
        cluster.later_logins > 1 && cluster.signers.len() > 2
    });
    running.terminate().succeeds().hides("s3cret").hides("aHR0cHM6");
    pipeline.assert_matches();
}

#[test]
fn credentials_are_found_where_amazons_libraries_look_and_check_names_what_is_wrong() {
    let ((mut pipeline, cluster), aws, folder) = (on_msk(3600), aws(3600), TempDir::new().unwrap());
    let file = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).to_str().unwrap().to_owned()
    };
    let key = |id| format!("aws_access_key_id = {id}\r\naws_secret_access_key = s3cret-{id}\r\n");
    let profiles = format!("\u{feff}[default]\r\n{}[cdc]\r\n{}", key("USUAL"), key("NAMED"));
    let (profiles, token, pod) =
        (file("keys", &profiles), file("token", "s3cret-pod\n"), format!("{aws}/pod"));
    let chain = [
        ("AWS_ACCESS_KEY_ID", "ENV"),
        ("AWS_SECRET_ACCESS_KEY", "s3cret-ENV"),
        ("AWS_ROLE_ARN", ROLE),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", &token),
        ("AWS_SHARED_CREDENTIALS_FILE", &profiles),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &pod),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &token),
    ];
    let mut check = |properties: &[(&str, &str)], variables: &[(&str, &str)]| {
        let name = |name| format!("kafka.properties.sasl.aws.{name}");
        properties.iter().for_each(|(key, value)| pipeline.set(&name(*key), *value));
        let outcome =
            Outcome::of(&mut with_variables(pipeline.command("check", &[]), &aws, variables));
        properties.iter().for_each(|(key, _)| pipeline.set(&name(*key), ""));
        outcome.hides("s3cret")
    };
    let role = [("role.arn", ROLE), ("role.external.id", "outside"), ("sts.region", "us-west-2")];
    let own = [("access.key.id", "OWN"), ("secret.access.key", "s3cret-OWN")];
    for (properties, variables, signer) in [
        (&[][..], &chain[..], "ENV "),
        (&[], &chain[2..], "WEB a%2Fb"),
        (&[], &chain[4..], "USUAL "),
        (&[], &chain[5..], "POD1 t"),
        (&[("profile", "cdc")], &chain, "NAMED "),
        (&role, &chain, "ASSUMEDROLE000000000 a%2Fb"),
        (&own, &chain, "OWN "),
    ] {
        check(properties, variables).succeeds();
        let signers = std::mem::take(&mut cluster.lock().unwrap().signers);
        assert_eq!(Vec::from_iter(signers), [signer]);
    }
    let foreign =
        [&chain[3..], &[("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/other")]].concat();
    cluster.lock().unwrap().user = unique("stranger");
    for (properties, variables, told) in [
        (&[][..], &[][..], "found no AWS credentials"),
        (&[], &[("AWS_REGION", "")], "sasl.aws.region"),
        (&[], &foreign, "from the web identity: AccessDenied"),
        (&[("profile", "absent")], &chain, "profile `absent`"),
        (&[("region", "us-east-1")], &chain, "kafka-cluster:Connect"),
        (&[], &chain, "kafka-cluster:AlterTransactionalId on arn:aws:kafka:"),
    ] {
        let outcome = check(properties, variables).exits(3);
        assert!(outcome.stdout.contains(told), "{}", outcome.stdout);
    }
}
