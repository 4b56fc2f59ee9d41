package controllers

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

func TestAKubeconfigMustHoldItsOwnCredentials(t *testing.T) {
	for _, tc := range []struct{ name, cluster, user, want string }{
		{"a token is accepted", "certificate-authority-data: Y2E=", "token: hunter2", ""},
		{"so is a key pair", "", "client-certificate-data: Y2E=, client-key-data: Y2E=", ""},
		{"a token file is refused", "", "tokenFile: token", "names a file"},
		{"so is a key file", "", "client-key: tls.key", "names a file"},
		{"so is a certificate file", "", "client-certificate: tls.crt", "names a file"},
		{"so is a CA file", "certificate-authority: ca.crt", "token: hunter2", "names a file"},
		{"a broken one is not quoted", "", "token: [hunter2]", "is not a kubeconfig"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			stored := &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: "tenant", Name: "demo-kubeconfig"},
				Data: map[string][]byte{"value": fmt.Appendf(nil,
					"apiVersion: v1\nkind: Config\nclusters: [{name: c, cluster: {%s}}]\nusers: [{name: u, user: {%s}}]", tc.cluster, tc.user)},
			}
			got := ""
			if err := (kubeconfigReader{fake.NewFakeClient(stored)}).Get(t.Context(), client.ObjectKeyFromObject(stored), &corev1.Secret{}); err != nil {
				got = err.Error()
			}
			if (got == "") != (tc.want == "") || !strings.Contains(got, tc.want) || strings.Contains(got, "hunter2") {
				t.Errorf("got the error %q, want %q", got, tc.want)
			}
		})
	}
}
