package reconcile

import (
	"errors"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ParseKubeconfig reads the kubeconfig of a Cluster's Secret. An error continues a sentence that names the kubeconfig.
//
// A tenant can write that Secret, so it may neither run a program nor name a file: that could be the token
// of Latchkey's ServiceAccount, or an administrator's key.
func ParseKubeconfig(text []byte) (*rest.Config, error) {
	// The parser's errors quote their input.
	invalid := errors.New("is not valid. Check that kubectl can use it")
	parsed, err := clientcmd.Load(text)
	if err != nil {
		return nil, invalid
	}
	for _, file := range clientcmd.GetConfigFileReferences(parsed) {
		if *file != "" {
			return nil, errors.New("names a file. Put the token, the key and the certificates in the kubeconfig itself")
		}
	}
	config, err := clientcmd.NewDefaultClientConfig(*parsed, nil).ClientConfig()
	switch {
	case err != nil:
		return nil, invalid
	case config.ExecProvider != nil || config.AuthProvider != nil:
		return nil, errors.New("logs in through a plug-in. Put a token or a client certificate in the kubeconfig itself")
	}
	return config, nil
}
