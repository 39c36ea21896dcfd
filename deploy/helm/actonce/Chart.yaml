apiVersion: v2
name: actonce
description: A control plane that sends unsafe commands to physical devices at most once
version: 0.1.0
appVersion: 0.1.0
# For gRPC probes.
kubeVersion: ">=1.27.0-0"
