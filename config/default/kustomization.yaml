apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../manager
- ../rbac
- ../certmanager
- ../extension
labels:
- pairs:
    cluster.x-k8s.io/provider: runtime-extension-latchkey
  includeTemplates: true
