varReference:
- {kind: ExtensionConfig, path: spec/clientConfig/service/namespace}
- {kind: Certificate, path: spec/dnsNames}
