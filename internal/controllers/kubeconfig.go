package controllers

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// kubeconfigReader reads workload clusters' kubeconfig Secrets, and refuses one that names a file.
//
// A tenant can write that Secret, and the file would be one of this pod's, such as its ServiceAccount's
// token. Cluster API's connection code refuses only exec and auth-provider entries.
type kubeconfigReader struct{ client.Reader }

func (r kubeconfigReader) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	if err := r.Reader.Get(ctx, key, into, options...); err != nil {
		return err
	}
	found, ok := into.(*corev1.Secret)
	if !ok {
		return nil
	}
	config, err := clientcmd.Load(found.Data[secret.KubeconfigDataName])
	if err != nil {
		// The parser's error may quote a credential.
		return fmt.Errorf("the key %s of Secret %s is not a kubeconfig", secret.KubeconfigDataName, key)
	}
	for _, file := range clientcmd.GetConfigFileReferences(config) {
		if *file != "" {
			return fmt.Errorf("the kubeconfig in Secret %s names a file. Put the token, the key and the certificates in the kubeconfig itself", key)
		}
	}
	return nil
}
