apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: latchkey-system-manager
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: latchkey-system-manager
subjects:
- kind: ServiceAccount
  name: latchkey
  namespace: latchkey-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: latchkey-system-manager
  namespace: latchkey-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: latchkey-system-manager
subjects:
- kind: ServiceAccount
  name: latchkey
  namespace: latchkey-system
