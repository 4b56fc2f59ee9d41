package sandbox

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// keyPair is a certificate and its key, in PEM.
type keyPair struct{ cert, key []byte }

// authority is a certificate authority. Its keys are elliptic, which cost next to nothing to make.
type authority struct {
	keyPair
	parsed *x509.Certificate
	signer *ecdsa.PrivateKey
}

func newAuthority(name string) (*authority, error) {
	return sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "sandbox " + name},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}, nil)
}

// issue returns a certificate that serves on loopback and logs in as that user.
func (a *authority) issue(user string, groups ...string) (keyPair, error) {
	leaf, err := sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}, a)
	if err != nil {
		return keyPair{}, err
	}
	return leaf.keyPair, nil
}

// writeServing puts a new serving certificate in a folder, under the names that cert-manager uses.
func (a *authority) writeServing(dir string) error {
	pair, err := a.issue("localhost")
	if err != nil {
		return err
	}
	return writeFiles(dir, map[string][]byte{"tls.crt": pair.cert, "tls.key": pair.key, "ca.crt": a.cert})
}

func (a *authority) clientConfig() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(a.parsed)
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
}

// sign makes a key and a certificate for it, which is self-signed if issuer is nil.
func sign(template *x509.Certificate, issuer *authority) (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if issuer == nil {
		issuer = &authority{parsed: template, signer: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.parsed, &key.PublicKey, issuer.signer)
	if err != nil {
		return nil, err
	}
	signed := &authority{signer: key}
	signed.cert = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	if signed.key, err = keyutil.MarshalPrivateKeyToPEM(key); err != nil {
		return nil, err
	}
	signed.parsed, err = x509.ParseCertificate(der)
	return signed, err
}

// writeFiles replaces each file by rename, since a program may be watching it.
func writeFiles(dir string, files map[string][]byte) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path+".new", content, 0o600); err != nil {
			return err
		}
		if err := os.Rename(path+".new", path); err != nil {
			return err
		}
	}
	return nil
}
