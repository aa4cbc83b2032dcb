//! Rights that Kafka has denied, as the commands that grant them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Level, Report};
use crate::kafka::Cluster;
use crate::model::{Fault, shell_word};

pub(super) const ON_TOPICS: [&str; 4] = ["Create", "Read", "Write", "DescribeConfigs"];

/// What one ACL can name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AclResource {
    Topic(String),
    TopicsStartingWith(String),
    TransactionalId(String),
}

#[derive(Default)]
pub(super) struct Denials(BTreeMap<AclResource, BTreeSet<&'static str>>);

impl Denials {
    pub(super) fn add(&mut self, resource: AclResource, operations: &[&'static str]) {
        if !operations.is_empty() {
            self.0.entry(resource).or_default().extend(operations);
        }
    }

    pub(super) fn report(self, cluster: &Cluster, report: &mut Report) {
        self.faults(cluster).into_iter().for_each(|fault| report.add(Level::Problem, fault));
    }

    pub(super) fn faults(self, cluster: &Cluster) -> Vec<Fault> {
        // With a certificate or a token, only the broker knows the name.
        let principal = format!("User:{}", cluster.property("sasl.username").unwrap_or("NAME"));
        let is_iam = cluster.property("sasl.mechanism").map(str::trim) == Some("AWS_MSK_IAM");
        let mut faults = Vec::new();
        for (resource, operations) in self.0 {
            let policy = is_iam.then(|| in_iam_policy(&resource, &operations));
            let (subject, flags) = match resource {
                AclResource::Topic(name) => (format!("topic {name}"), format!("--topic {name}")),
                AclResource::TopicsStartingWith(prefix) => (
                    format!("topics that start with {prefix}"),
                    format!("--topic {prefix} --resource-pattern-type prefixed"),
                ),
                AclResource::TransactionalId(id) => {
                    (format!("transactional id {id}"), format!("--transactional-id {id}"))
                }
            };
            let operations = Vec::from_iter(operations);
            faults.push(Fault::refused(
                format!(
                    "Kafka at {}: this principal lacks {} on {subject}",
                    cluster.brokers,
                    operations.join(", ")
                ),
                policy.unwrap_or_else(|| format!(
                    "run kafka-acls.sh --bootstrap-server {} --command-config admin.properties --add \
                     --allow-principal {} --operation {} {flags}",
                    shell_word(&cluster.brokers),
                    shell_word(&principal),
                    operations.join(" --operation ")
                )),
            ));
        }
        faults
    }
}

/// Under IAM, Amazon MSK disregards ACLs.
fn in_iam_policy(resource: &AclResource, operations: &BTreeSet<&str>) -> String {
    let on_topic = operations.iter().map(|operation| match *operation {
        "Create" => "CreateTopic",
        "Read" => "ReadData",
        "Write" => "WriteData",
        _ => "DescribeTopicDynamicConfiguration",
    });
    let on_topic = Vec::from_iter(["DescribeTopic"].into_iter().chain(on_topic));
    let (kind, name, actions) = match resource {
        AclResource::Topic(name) => ("topic", name.clone(), on_topic),
        AclResource::TopicsStartingWith(prefix) => ("topic", format!("{prefix}*"), on_topic),
        AclResource::TransactionalId(id) => (
            "transactional-id",
            id.clone(),
            vec!["DescribeTransactionalId", "AlterTransactionalId"],
        ),
    };
    format!(
        "in this identity's IAM policy, allow kafka-cluster:{} on \
         arn:aws:kafka:REGION:ACCOUNT:{kind}/CLUSTER/*/{name}",
        actions.join(", kafka-cluster:")
    )
}
