package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const caKey = "ca.crt"

// checkCertificate verifies what the pods serve as Cluster API would: against the ExtensionConfig's CA, for the Service's name.
func (d *doctor) checkCertificate(ctx context.Context, i *installation) {
	if from, ok := i.config.Annotations[runtimev1.InjectCAFromSecretAnnotation]; ok {
		namespace, name, _ := strings.Cut(from, "/")
		secret := d.readSecret(ctx, client.ObjectKey{Namespace: namespace, Name: name}, i.String()+" takes its CA from it")
		if secret == nil {
			return
		}
		if len(secret.Data[caKey]) == 0 {
			d.report(Failed, "Secret "+from, "It has no key %s, from which Cluster API takes the CA. Add it.", caKey)
			return
		}
	}
	if i.deployment == nil {
		return
	}
	for _, volume := range i.deployment.Spec.Template.Spec.Volumes {
		if volume.Secret == nil {
			continue
		}
		key := client.ObjectKey{Namespace: i.deployment.Namespace, Name: volume.Secret.SecretName}
		secret := d.readSecret(ctx, key, "Latchkey's pods mount it")
		if secret == nil {
			return
		}
		if served := secret.Data[corev1.TLSCertKey]; served != nil {
			config := i.config.Spec.ClientConfig
			if expires, err := verify(served, secret.Data[corev1.TLSPrivateKeyKey], config.CABundle, config.Service.Name+"."+config.Service.Namespace+".svc", d.now); err != nil {
				d.report(Failed, "Secret "+key.String(), "%v. Issue it again. If it is cert-manager's, run: kubectl -n %s describe certificates", err, key.Namespace)
			} else {
				d.report(Passed, "Secret "+key.String(), "Cluster API trusts its certificate, until %s.", expires.Format(time.DateOnly))
			}
			return
		}
	}
	d.report(Unchecked, i.String(), "Its pods mount no Secret with a key %s, so their certificate cannot be found.", corev1.TLSCertKey)
}

// readSecret returns nil once it has reported why.
func (d *doctor) readSecret(ctx context.Context, key client.ObjectKey, use string) *corev1.Secret {
	secret := &corev1.Secret{}
	switch err := d.client.Get(ctx, key, secret); {
	case err == nil:
		return secret
	case apierrors.IsNotFound(err):
		d.report(Failed, "Secret "+key.String(), "It does not exist, but %s. Create it. If it is cert-manager's, run: kubectl -n %s describe certificates", use, key.Namespace)
	default:
		d.unread("Secret "+key.String(), err)
	}
	return nil
}

// verify returns when the first certificate on the way to the CA expires.
func verify(served, key, ca []byte, host string, now time.Time) (expires time.Time, err error) {
	pair, err := tls.X509KeyPair(served, key)
	if err != nil {
		return expires, fmt.Errorf("Its %s and %s are not a certificate with its key: %w", corev1.TLSCertKey, corev1.TLSPrivateKeyKey, err)
	}
	options := x509.VerifyOptions{DNSName: host, CurrentTime: now, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	if !options.Roots.AppendCertsFromPEM(ca) {
		return expires, errors.New("The ExtensionConfig has no CA in its caBundle to trust this certificate by")
	}
	options.Intermediates.AppendCertsFromPEM(served)
	chains, err := pair.Leaf.Verify(options)
	if err != nil {
		return expires, fmt.Errorf("Cluster API would refuse its certificate: %w", err)
	}
	for _, c := range chains[0] {
		// Whatever renews a certificate does so well before the last twentieth of its life.
		if c.NotAfter.Sub(now) < c.NotAfter.Sub(c.NotBefore)/20 {
			return expires, fmt.Errorf("Its certificate, or a CA of that, expires at %s and has not been renewed", c.NotAfter.Format(time.RFC3339))
		}
		if expires.IsZero() || c.NotAfter.Before(expires) {
			expires = c.NotAfter
		}
	}
	return expires, nil
}
