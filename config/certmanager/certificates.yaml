# The serving certificate renews under a CA that does not. So Cluster API's copy of the CA never lags
# behind a renewal, which would fail every call until it caught up.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: latchkey-selfsigned
  namespace: latchkey-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: latchkey-ca
  namespace: latchkey-system
spec:
  isCA: true
  commonName: latchkey-ca
  secretName: latchkey-ca
  duration: 87600h
  renewBefore: 8760h
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Never
  issuerRef:
    kind: Issuer
    name: latchkey-selfsigned
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: latchkey-ca
  namespace: latchkey-system
spec:
  ca:
    secretName: latchkey-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: latchkey-serving-cert
  namespace: latchkey-system
spec:
  secretName: latchkey-serving-cert
  dnsNames:
  - latchkey.latchkey-system.svc
  - latchkey.latchkey-system.svc.cluster.local
  duration: 2160h
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  issuerRef:
    kind: Issuer
    name: latchkey-ca
