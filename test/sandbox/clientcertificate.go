package sandbox

import "crypto/tls"

// HookCA is the name, in the folder of the serving certificate, of the CA that signed it. It suits --webhook-client-ca.
const HookCA = "ca.crt"

// ClientCertificate returns a new client certificate that HookCA has signed.
func (s *Sandbox) ClientCertificate() (tls.Certificate, error) {
	pair, err := s.servingCA.issue("cluster-api")
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(pair.cert, pair.key)
}
