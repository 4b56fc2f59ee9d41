apiVersion: v1
data:
  .dockerconfigjson: eyJhdXRocyI6eyJyZWdpc3RyeS5leGFtcGxlLmNvbSI6eyJ1c2VybmFtZSI6ImFubiIsInBhc3N3b3JkIjoiZmlyc3QtcGFzc3dvcmQiLCJhdXRoIjoiWVc1dU9tWnBjbk4wTFhCaGMzTjNiM0prIn19fQ==
kind: Secret
metadata:
  creationTimestamp: "2026-12-25T20:31:59Z"
  name: pull-secret
  namespace: default
  uid: fce7c9a9-d379-4199-ab01-1a7e1b03cf35
type: Opaque
