apiVersion: v1
data:
  clouds.yaml: Y2xvdWRzOgogIG9wZW5zdGFjazoKICAgIGF1dGg6IHthdXRoX3VybDogImh0dHBzOi8va2V5c3RvbmUuZXhhbXBsZS5jb20vdjMiLCB1c2VybmFtZTogYW5uLCBwYXNzd29yZDogY2xvdWQtcGFzc3dvcmQsIHVzZXJfZG9tYWluX25hbWU6IERlZmF1bHQsIHByb2plY3RfaWQ6IDVmMWN9Cg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-25T20:31:59Z"
  name: clouds
  namespace: default
  uid: bcca3a51-0f5f-41cf-ad2a-ab5ce63da837
type: Opaque
