apiVersion: v2
name: taffrail
description: The operator for Taffrail, a Kafka-compatible broker that keeps its metadata in Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [kafka, streaming, operator]
