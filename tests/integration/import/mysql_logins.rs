//! Stores for all three servers, AWS's IAM for MySQL, and the registry's tokens.

use serde_json::{Value, json};

use super::{file, import, merged};

/// With these options on both converters.
fn in_avro(options: Value) -> Value {
    let options = merged(options, json!({"schema.registry.url": "https://127.0.0.1:1"}));
    let mut all = json!({});
    for side in ["key", "value"] {
        all[format!("{side}.converter")] = "io.confluent.connect.avro.AvroConverter".into();
        for (name, value) in options.as_object().unwrap() {
            all[format!("{side}.converter.{name}")] = value.clone();
        }
    }
    all
}

fn translated(more: Value) -> Value {
    file(import(more, &[]).hides("s3cret").hides("unsupported"))
}

#[test]
fn stores_keep_their_paths_and_their_passwords_come_from_variables() {
    let registry = in_avro(json!({
        "schema.registry.ssl.truststore.location": "/r/trust.p12",
        "schema.registry.ssl.truststore.type": "PKCS12",
        "schema.registry.ssl.keystore.location": "/r/keys.jks",
        "schema.registry.ssl.keystore.password": "${env:STORE}",
        "schema.registry.ssl.key.password": "s3cret",
        "bearer.auth.token": "s3cret",
    }));
    let imported = translated(merged(
        registry,
        json!({
            "database.ssl.mode": "required",
            "driver.sslMode": "VERIFY_CA",
            "database.ssl.truststore": "/m/trust.jks",
            "database.ssl.truststore.password": "s3cret",
            "driver.clientCertificateKeyStoreUrl": "file:///m/my%20keys.jks",
            "driver.clientCertificateKeyStorePassword": "s3cret",
            "producer.override.security.protocol": "SSL",
            "producer.override.ssl.truststore.location": "/k/trust.jks",
            "producer.override.ssl.keystore.location": "/k/keys.jks",
            "producer.override.ssl.keystore.password": "s3cret",
            "producer.override.ssl.key.password": "s3cret",
        }),
    ));
    let mysql = json!({
        "host": "127.0.0.1", "user": "cdc", "password": "{{ env.MYSQL_PASSWORD }}",
        "server_id": 184_054, "ssl_mode": "verify-ca",
        "ssl_truststore": "/m/trust.jks", "ssl_truststore_password": "{{ env.MYSQL_TRUSTSTORE_PASSWORD }}",
        "ssl_keystore": "/m/my keys.jks", "ssl_keystore_password": "{{ env.MYSQL_KEYSTORE_PASSWORD }}",
    });
    assert_eq!(imported["mysql"], mysql);
    let kafka = json!({
        "security.protocol": "SSL",
        "ssl.truststore.location": "/k/trust.jks", "ssl.keystore.location": "/k/keys.jks",
        "ssl.keystore.password": "{{ env.KAFKA_KEYSTORE_PASSWORD }}",
        "ssl.key.password": "{{ env.KAFKA_KEY_PASSWORD }}",
    });
    assert_eq!(imported["kafka"]["properties"], kafka);
    let registry = json!({
        "url": "https://127.0.0.1:1", "token": "{{ env.REGISTRY_TOKEN }}",
        "ssl_truststore": "/r/trust.p12", "ssl_keystore": "/r/keys.jks",
        "ssl_keystore_password": "{{ env.STORE }}", "ssl_key_password": "{{ env.REGISTRY_KEY_PASSWORD }}",
    });
    assert_eq!(imported["registry"], registry);
}

#[test]
fn an_iam_login_gets_a_verified_server_and_no_password() {
    let least = json!({"host": "127.0.0.1", "user": "cdc", "server_id": 184_054, "auth": "aws-iam", "ssl_mode": "verify-identity"});
    let wrapper = json!({
        "database.jdbc.driver": "software.amazon.jdbc.Driver", "database.protocol": "jdbc:aws-wrapper:mysql",
        "driver.wrapperPlugins": "failover, iam", "driver.iamRegion": "eu-west-1",
        "driver.iamHost": "rds.example", "driver.iamDefaultPort": "3307", "driver.awsProfile": "cdc",
    });
    for (theirs, ours) in [
        (
            wrapper,
            json!({"aws_region": "eu-west-1", "aws_host": "rds.example:3307", "aws_profile": "cdc"}),
        ),
        (json!({"database.useAwsIam": "true", "database.ssl.mode": "required"}), json!({})),
        (json!({"database.credentialType": "AWS-IAM"}), json!({})),
    ] {
        let imported = import(theirs, &[]).hides("unsupported").says(&["global-bundle.pem"]);
        assert_eq!(file(imported)["mysql"], merged(least.clone(), ours));
    }
    const PLUGINS: &str = "database.wrapperPlugins";
    let imported = import(json!({PLUGINS: "awsSecretsManager"}), &[]).warns_of(PLUGINS);
    assert_eq!(file(imported)["mysql"]["auth"], Value::Null);
}

#[test]
fn the_registrys_client_credentials_are_translated() {
    let mut options = json!({
        "bearer.auth.credentials.source": "OAUTHBEARER",
        "bearer.auth.issuer.endpoint.url": "https://127.0.0.1:1/token",
        "bearer.auth.client.id": "cdc", "bearer.auth.client.secret": "s3cret", "bearer.auth.scope": "a b",
        "bearer.auth.logical.cluster": "lsrc-1", "bearer.auth.identity.pool.id": "pool-1",
    });
    let registry = json!({
        "url": "https://127.0.0.1:1", "token_url": "https://127.0.0.1:1/token",
        "client_id": "cdc", "client_secret": "{{ env.REGISTRY_CLIENT_SECRET }}", "scope": "a b",
        "logical_cluster": "lsrc-1", "identity_pool": "pool-1",
    });
    assert_eq!(translated(in_avro(options.clone()))["registry"], registry);
    options["bearer.auth.credentials.source"] = "CUSTOM".into();
    import(in_avro(options), &[])
        .succeeds()
        .warns_of("bearer.auth.credentials.source")
        .hides("s3cret");
}
