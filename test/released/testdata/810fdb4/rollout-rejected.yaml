apiVersion: v1
data:
  v1.json: '{"attempt":"e3b0c4","trials":{"windows/9b372efbaa9e":{"phase":"Rejected","node":"demo-windows-kk6v7-5nxbm-cdmjf","uid":"11fc8481-f025-4dab-a16c-c2598f630057","cause":"it
    could not pull the probe image"}}}'
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-25T20:32:05Z"
  labels:
    app.kubernetes.io/managed-by: latchkey
    app.kubernetes.io/name: latchkey-updater
  name: rollout
  namespace: latchkey-updater
  uid: d51780f1-0f68-4b55-9515-837ab6ae332c
