apiVersion: v2
name: binwake
description: Streams MySQL's binlog into Kafka as Debezium records, exactly once
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
