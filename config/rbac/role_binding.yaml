apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: latchkey
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: latchkey
subjects:
- kind: ServiceAccount
  name: latchkey
  namespace: latchkey-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: latchkey
  namespace: latchkey-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: latchkey
subjects:
- kind: ServiceAccount
  name: latchkey
  namespace: latchkey-system
