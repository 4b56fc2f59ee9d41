package registry

import (
	"encoding/pem"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const oneCA = "certificateAuthorities: [{registry: R.test, secret: {name: ca}}]"

func TestACertificateIsReadHoweverItWasSaved(t *testing.T) {
	ca := newCA(t)
	block, _ := pem.Decode([]byte(ca))
	for name, content := range map[string]string{
		"PEM":                      ca,
		"with a BOM and CRLF":      "\ufeff" + strings.ReplaceAll(ca, "\n", "\r\n"),
		"in UTF-16":                inUTF16(ca),
		"indented, below comments": "subject=CN=a\n  " + strings.ReplaceAll(ca, "\n", "\n  "),
		"twice, with no newline":   strings.TrimSpace(ca) + ca,
		"DER":                      string(block.Bytes),
	} {
		equal(t, name, ca, string(keyringOf(t, poolWith(t, oneCA), secretWith("ca", "ca.crt", content)).CA("r.test")))
	}
}

func TestTwoAuthoritiesForOneHostAreBothTrusted(t *testing.T) {
	old, next := newCA(t), newCA(t)
	p := poolWith(t, "certificateAuthorities: [{registry: r.test, secret: {name: ca}}, {registry: r.test, configMap: {name: ca, key: next.pem}}]")
	k := keyringOf(t, p, secretWith("ca", "ca.crt", old),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "ca"}, Data: map[string]string{"next.pem": next}})
	equal(t, "the certificates", old+next, string(k.CA("r.test")))
	equal(t, "another port's certificates", "", string(k.CA("r.test:5000")))
}

func TestAnUnusableAuthorityIsRefusedByName(t *testing.T) {
	ca := newCA(t)
	for name, tc := range map[string]struct{ key, content, words string }{
		"another key":      {"tls.crt", ca, "has no key ca.crt (its keys: tls.crt)"},
		"nothing":          {"ca.crt", "", "holds no certificate"},
		"other text":       {"ca.crt", marker, "holds no certificate"},
		"a private key":    {"ca.crt", ca + "-----BEGIN EC PRIVATE KEY-----\n" + marker, "private key"},
		"encoded twice":    {"ca.crt", encode(ca), "base64"},
		"cut short":        {"ca.crt", ca + ca[:200], "block 2"},
		"a damaged first":  {"ca.crt", ca[:100] + ca[104:] + ca, "block 1"},
		"a request":        {"ca.crt", strings.ReplaceAll(ca, "CERTIFICATE", "CERTIFICATE REQUEST"), "block 1"},
		"a system's store": {"ca.crt", strings.Repeat(ca, 200), "limit is 65536"},
	} {
		t.Run(name, func(t *testing.T) {
			err := CheckSources(t.Context(), poolWith(t, oneCA).Variables.RegistryAuth, sourcesOf(secretWith("ca", tc.key, tc.content)))
			refused(t, err, "Secret default/ca", tc.words)
		})
	}
}
