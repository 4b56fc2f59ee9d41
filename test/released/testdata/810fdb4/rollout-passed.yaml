apiVersion: v1
data:
  v1.json: '{"attempt":"e3b0c4","trials":{"linux/b64607b3d554":{"phase":"Passed","node":"demo-46tx9-7v8nf","uid":"15935ac0-72ae-43e2-81d1-597531e6cbf7"},"windows/44013902a390":{"phase":"Passed","node":"demo-windows-kk6v7-5nxbm-cdmjf","uid":"11fc8481-f025-4dab-a16c-c2598f630057"}}}'
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-25T20:32:05Z"
  labels:
    app.kubernetes.io/managed-by: latchkey
    app.kubernetes.io/name: latchkey-updater
  name: rollout
  namespace: latchkey-updater
  uid: d51780f1-0f68-4b55-9515-837ab6ae332c
