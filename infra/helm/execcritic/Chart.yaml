apiVersion: v2
name: execcritic
description: One agent writes a regression test, a harness freezes it, and another agent fixes the source.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
