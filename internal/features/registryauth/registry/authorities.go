package registry

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
)

const (
	defaultCAKey = "ca.crt"
	maxCASize    = 64 << 10
	pemStart     = "-----BEGIN"
)

// readAuthorities joins the entries for one host, so that an old and a new CA can overlap.
func readAuthorities(ctx context.Context, list []v1alpha1.CertificateAuthority, sources *source.Set) (map[string][]byte, error) {
	cas := make(map[string][]byte, len(list))
	for _, ca := range list {
		object, data, err := authoritySource(ctx, ca, sources)
		if err != nil {
			return nil, err
		}
		host, key := canonicalHost(ca.Registry), cmp.Or(cmp.Or(ca.Secret, ca.ConfigMap).Key, defaultCAKey)
		content, ok := data[key]
		if !ok {
			return nil, problem.New(v1alpha1.SourceMissingReason,
				"%s has no key %s (its keys: %s), but registryAuth.certificateAuthorities names it for %s. Add the key, or name another.",
				object, key, problem.List(slices.Sorted(maps.Keys(data))), host)
		}
		certificates, err := parseCertificates(content)
		if err != nil {
			return nil, problem.New(v1alpha1.SourceInvalidReason, "%s, key %s: %v.", object, key, err)
		}
		for _, c := range certificates {
			if block := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw}); !bytes.Contains(cas[host], block) {
				cas[host] = append(cas[host], block...)
			}
		}
	}
	return cas, nil
}

func authoritySource(ctx context.Context, ca v1alpha1.CertificateAuthority, sources *source.Set) (object string, data map[string][]byte, err error) {
	const field = "registryAuth.certificateAuthorities"
	if ca.Secret != nil {
		secret, err := sources.Secret(ctx, ca.Secret.Namespace, ca.Secret.Name, field)
		if err != nil {
			return "", nil, err
		}
		return "Secret " + secret.Namespace + "/" + secret.Name, secret.Data, nil
	}
	configMap, err := sources.ConfigMap(ctx, ca.ConfigMap.Namespace, ca.ConfigMap.Name, field)
	if err != nil {
		return "", nil, err
	}
	data = map[string][]byte{}
	maps.Copy(data, configMap.BinaryData)
	for key, value := range configMap.Data {
		data[key] = []byte(value)
	}
	return "ConfigMap " + configMap.Namespace + "/" + configMap.Name, data, nil
}

// parseCertificates reads PEM, or the DER that Windows exports.
func parseCertificates(data []byte) ([]*x509.Certificate, error) {
	if len(data) > maxCASize {
		return nil, fmt.Errorf("it holds %d bytes, and the limit is %d. Keep only the registry's own CA", len(data), maxCASize)
	}
	if certificates, err := x509.ParseCertificates(data); err == nil && len(certificates) > 0 {
		return certificates, nil
	}
	text := plainText(data)
	switch {
	case bytes.Contains(text, []byte("PRIVATE KEY-----")):
		return nil, errors.New("it holds a private key, which must not reach nodes. Keep only the certificates under this key")
	case isEncodedAgain(text, pemStart):
		return nil, errors.New("it was base64-encoded once too often. Store the PEM text itself")
	case !bytes.Contains(text, []byte(pemStart)):
		return nil, errors.New("it holds no certificate. Store the CA as PEM text, which starts with -----BEGIN CERTIFICATE-----")
	}

	// pem.Decode passes over a damaged block in silence, so each is decoded alone.
	var certificates []*x509.Certificate
	for i, part := range strings.Split(string(text), pemStart)[1:] {
		c, ok := parsePEMCertificate(pemStart + part)
		if !ok {
			return nil, fmt.Errorf("its PEM block %d is damaged or is not a certificate. Export the CA again", i+1)
		}
		certificates = append(certificates, c)
	}
	return certificates, nil
}

func parsePEMCertificate(text string) (*x509.Certificate, bool) {
	var unindented []byte
	for line := range strings.Lines(text) {
		unindented = append(append(unindented, strings.TrimSpace(line)...), '\n')
	}
	block, _ := pem.Decode(unindented)
	if block == nil || block.Type != "CERTIFICATE" {
		return nil, false
	}
	c, err := x509.ParseCertificate(block.Bytes)
	return c, err == nil
}
