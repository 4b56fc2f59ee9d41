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

# An overlay's "namespace:" does not reach these fields. They take it from a var, because replacements would run before the overlay.
vars:
- name: LATCHKEY_NAMESPACE
  objref: {apiVersion: v1, kind: Service, name: latchkey}
  fieldref: {fieldPath: metadata.namespace}
configurations:
- var_references.yaml
patches:
- target: {kind: ExtensionConfig}
  patch: |
    - {op: replace, path: /spec/clientConfig/service/namespace, value: $(LATCHKEY_NAMESPACE)}
    - {op: replace, path: /metadata/annotations/runtime.cluster.x-k8s.io~1inject-ca-from-secret, value: $(LATCHKEY_NAMESPACE)/latchkey-serving-cert}
- target: {kind: Certificate, name: latchkey-serving-cert}
  patch: |
    - {op: replace, path: /spec/dnsNames, value: [latchkey.$(LATCHKEY_NAMESPACE).svc, latchkey.$(LATCHKEY_NAMESPACE).svc.cluster.local]}
