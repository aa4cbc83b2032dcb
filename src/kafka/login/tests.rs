use super::*;

fn pairs(text: &str) -> Vec<(String, String)> {
    let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
    let pairs = [("security.protocol", "SASL_SSL")].into_iter().chain(pairs);
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

#[test]
fn settings_that_cannot_make_a_login_are_named_without_their_values() {
    let oauth = "sasl.mechanism=OAUTHBEARER sasl.oauthbearer.token.endpoint.url";
    let extensions = format!("{oauth}=file:///t sasl.oauthbearer.extensions");
    let client = "sasl.oauthbearer.client.id=a sasl.oauthbearer.client.secret=hunter2";
    for (text, named) in [
        ("sasl.password=hunter2".into(), "`sasl.mechanism`"),
        ("sasl.mechanism=PLAIN sasl.password=hunter2".into(), "`sasl.username`"),
        ("sasl.mechanism=OAUTHBEARER".into(), "`sasl.oauthbearer.token.endpoint.url`"),
        (format!("{oauth}=hunter2"), "is not a URL"),
        (format!("{oauth}=https://h sasl.oauthbearer.client.id=a"), "client.secret`"),
        (format!("{oauth}=https://h {client} https.ca.pem=hunter2"), "give no certificate"),
        (format!("{oauth}=https://h {client} https.ca.location=/hunter2"), "`https.ca.location`"),
        (format!("{extensions}=hunter2"), "extensions`"),
        (format!("{extensions}=auth=hunter2"), "extensions`"),
        (format!("{extensions}=a=hunter2\x01b=c"), "extensions`"),
        (
            "sasl.mechanism=AWS_MSK_IAM sasl.aws.region=r sasl.aws.secret.access.key=hunter2"
                .into(),
            "`sasl.aws.access.key.id`",
        ),
    ] {
        let fault = Login::new("b:1", &pairs(&text)).err().expect(&text).to_string();
        assert!(fault.contains(named) && !fault.contains("hunter2"), "{text}: {fault}");
    }
}

#[test]
fn an_extension_may_list_several_values() {
    let oauth = "sasl.oauthbearer.token.endpoint.url=file:///t sasl.oauthbearer.extensions";
    for list in ["pools=a,b,cluster=c", r"pools=a\,b,cluster=c"] {
        let bearer = bearer::Bearer::of_oauth(&pairs(&format!("{oauth}={list}"))).unwrap();
        assert_eq!(bearer.extensions, pairs("pools=a,b cluster=c")[1..]);
    }
}

#[test]
fn librdkafka_takes_iam_for_oauthbearer_and_sees_none_of_our_properties() {
    let mut properties = pairs("sasl.mechanism=AWS_MSK_IAM sasl.aws.profile=p https.ca.pem=x");
    let login = Login::new("b-1.c.x.c2.kafka.eu-west-1.amazonaws.com:9098", &properties).unwrap();
    for_librdkafka(login.as_ref(), &mut properties);
    assert_eq!(properties, pairs("sasl.mechanism=OAUTHBEARER"));
}
