//! Logins to Kafka, as Java's clients have them.

use serde_json::{Value, json};

use super::{file, import};
use crate::support::Outcome;

const OAUTH: &str = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";
const HANDLER: &str = "sasl.login.callback.handler.class";
const URL: &str = "sasl.oauthbearer.token.endpoint.url";

fn import_login(producer: &Value) -> Outcome {
    let mut more = json!({"producer.override.security.protocol": "SASL_SSL"});
    for (name, value) in producer.as_object().unwrap() {
        more[format!("producer.override.{name}")] = value.clone();
    }
    import(more, &[]).hides("s3cret")
}

#[test]
fn each_login_module_becomes_properties_without_its_secrets() {
    let apache = (
        json!({
            "sasl.mechanism": "OAUTHBEARER",
            HANDLER: "org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler",
            URL: "https://idp.test/token",
            "sasl.jaas.config": format!("{OAUTH} clientId='s3cret' clientSecret=\"s3cret scope=\\\"\" \
                scope='a b' extension_logicalCluster='lkc-1' extension_identityPoolId=${{env:POOL}};"),
        }),
        json!({
            "sasl.mechanism": "OAUTHBEARER", URL: "https://idp.test/token",
            "sasl.oauthbearer.client.id": "{{ env.KAFKA_OAUTHBEARER_CLIENT_ID }}",
            "sasl.oauthbearer.client.secret": "{{ env.KAFKA_OAUTHBEARER_CLIENT_SECRET }}",
            "sasl.oauthbearer.scope": "a b",
            "sasl.oauthbearer.extensions": "logicalCluster=lkc-1,identityPoolId={{ env.POOL }}",
        }),
    );
    let strimzi = (
        json!({
            "sasl.mechanism": "OAUTHBEARER",
            HANDLER: "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler",
            "sasl.jaas.config": format!("{OAUTH} oauth.client.id=\"${{env:ID}}\" oauth.client.secret=\"s3cret\"\n\
                oauth.token.endpoint.uri=\"https://idp.test/token?key=s3cret\" oauth.audience=\"kafka\" \
                oauth.ssl.truststore.location=\"/ca.p12\" oauth.ssl.truststore.password=\"s3cret\" \
                oauth.ssl.truststore.type=\"PKCS12\" ;"),
        }),
        json!({
            "sasl.mechanism": "OAUTHBEARER", URL: "{{ env.KAFKA_OAUTHBEARER_TOKEN_ENDPOINT_URL }}",
            "sasl.oauthbearer.client.id": "{{ env.ID }}",
            "sasl.oauthbearer.client.secret": "{{ env.KAFKA_OAUTHBEARER_CLIENT_SECRET }}",
            "sasl.oauthbearer.audience": "kafka",
            "https.truststore.location": "/ca.p12",
            "https.truststore.password": "{{ env.KAFKA_HTTPS_TRUSTSTORE_PASSWORD }}",
        }),
    );
    let token_file = (
        json!({"sasl.jaas.config": format!("{OAUTH} oauth.access.token.location=\"/run/token\";")}),
        json!({"sasl.mechanism": "OAUTHBEARER", URL: "file:/run/token"}),
    );
    let iam = (
        json!({
            "sasl.mechanism": "AWS_MSK_IAM",
            "sasl.client.callback.handler.class": "software.amazon.msk.auth.iam.IAMClientCallbackHandler",
            "sasl.jaas.config": "software.amazon.msk.auth.iam.IAMLoginModule required awsDebugCreds=true \
                awsRoleArn=\"arn:aws:iam::123456789012:role/cdc\" awsRoleSessionName=\"n\" \
                awsStsRegion=\"us-west-2\" awsRoleAccessKeyId=\"s3cret\" awsRoleSecretAccessKey=\"s3cret\";",
        }),
        json!({
            "sasl.mechanism": "AWS_MSK_IAM", "sasl.aws.role.arn": "arn:aws:iam::123456789012:role/cdc",
            "sasl.aws.role.session.name": "n", "sasl.aws.sts.region": "us-west-2",
            "sasl.aws.access.key.id": "{{ env.KAFKA_AWS_ACCESS_KEY_ID }}",
            "sasl.aws.secret.access.key": "{{ env.KAFKA_AWS_SECRET_ACCESS_KEY }}",
        }),
    );
    let iam_as_oauth = (
        json!({
            "sasl.mechanism": "OAUTHBEARER",
            HANDLER: "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler",
            "sasl.jaas.config": format!("{OAUTH} awsProfileName=cdc;"),
        }),
        json!({"sasl.mechanism": "AWS_MSK_IAM", "sasl.aws.profile": "cdc"}),
    );
    let kerberos = (
        json!({
            "sasl.kerberos.service.name": "brokers",
            "sasl.jaas.config": "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true \
                storeKey=true keyTab=\"file:/etc/cdc.keytab\" principal=\"cdc@EXAMPLE.TEST\";",
        }),
        json!({
            "sasl.mechanism": "GSSAPI", "sasl.kerberos.service.name": "brokers",
            "sasl.kerberos.principal": "cdc@EXAMPLE.TEST", "sasl.kerberos.keytab": "/etc/cdc.keytab",
        }),
    );
    for (java, mut want) in [apache, strimzi, token_file, iam, iam_as_oauth, kerberos] {
        want["security.protocol"] = "SASL_SSL".into();
        assert_eq!(file(import_login(&java).hides("unsupported"))["kafka"]["properties"], want);
    }
}

#[test]
fn what_cannot_be_translated_of_a_login_is_named() {
    let refreshing =
        format!("{OAUTH} oauth.token.endpoint.uri=https://i.test oauth.refresh.token=s3cret;");
    for (java, told) in [
        (json!({"sasl.jaas.config": refreshing}), "nothing like oauth.refresh.token"),
        (json!({"sasl.jaas.config": format!("{OAUTH};"), HANDLER: "a.Own"}), "no Java classes"),
        (
            json!({"sasl.jaas.config": "a.OwnLoginModule required key=s3cret;"}),
            "no such login module",
        ),
        (json!({"sasl.mechanism": "GSSAPI"}), "no keytab is named"),
        (json!({"sasl.kerberos.service.name": "kafka"}), "no keytab is named"),
    ] {
        import_login(&java).succeeds().says(&["WARN unsupported", told]);
    }
}
