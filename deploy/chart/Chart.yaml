apiVersion: v2
name: sublet
description: "Share a GPU between Pods: cap their memory, lend what is idle, take it back on demand"
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.28.0-0"
