package registry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
)

// readClients returns for each host one PEM file, with the certificate's chain and then its key. Being one
// file, it is replaced at one stroke, so no pull finds a new certificate beside an old key.
func readClients(ctx context.Context, list []v1alpha1.ClientCertificate, sources *source.Set) (map[string][]byte, error) {
	clients := make(map[string][]byte, len(list))
	for _, c := range list {
		object, values, err := secretKeys(ctx, sources, c.Secret, "registryAuth.clientCertificates", corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
		if err != nil {
			return nil, err
		}
		if size := len(values[0]) + len(values[1]); size > maxCASize {
			return nil, problem.New(v1alpha1.SourceInvalidReason, "%s holds %d bytes, and the limit is %d. Keep only the node's certificate, its chain and its key.", object, size, maxCASize)
		}
		file, ok := joinPair(plainText(values[0]), plainText(values[1]))
		if !ok {
			return nil, problem.New(v1alpha1.SourceInvalidReason,
				`%s: tls.crt and tls.key are not a PEM certificate and its own key, without a passphrase. Recreate the Secret with "kubectl create secret tls".`, object)
		}
		clients[canonicalHost(c.Registry)] = file
	}
	return clients, nil
}

func joinPair(certificate, key []byte) (file []byte, ok bool) {
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, false
	}
	for _, der := range pair.Certificate {
		file = append(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	der, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	return append(file, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})...), err == nil
}

// secretKeys returns a name for the Secret, and the values of keys that it must have.
func secretKeys(ctx context.Context, sources *source.Set, ref v1alpha1.SecretReference, field string, keys ...string) (object string, values [][]byte, err error) {
	secret, err := sources.Secret(ctx, ref.Namespace, ref.Name, field)
	if err != nil {
		return "", nil, err
	}
	object = "Secret " + secret.Namespace + "/" + secret.Name
	for _, key := range keys {
		value, ok := secret.Data[key]
		if !ok {
			return "", nil, problem.New(v1alpha1.SourceMissingReason, "%s has no key %s (its keys: %s), but %s names it. Give it the keys %s.",
				object, key, problem.List(slices.Sorted(maps.Keys(secret.Data))), field, problem.List(keys))
		}
		values = append(values, value)
	}
	return object, values, nil
}
