package registry

import (
	"cmp"
	"slices"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// Sources lists what Logins reads for the wanted nodes of a Cluster in that namespace.
func Sources(v *v1alpha1.RegistryAuth, namespace string, wanted func(v1alpha1.Nodes) bool) (refs []source.Ref) {
	if v == nil || !wanted(v.Nodes) {
		return nil
	}
	add := func(kind, in, name, field string) {
		refs = append(refs, source.Ref{Kind: kind, Namespace: cmp.Or(in, namespace), Name: name, Field: v1alpha1.RegistryAuthVariable + "." + field})
	}
	for _, s := range v.PullSecrets {
		if wanted(s.Nodes) {
			add(source.SecretKind, s.Namespace, s.Name, "pullSecrets")
		}
	}
	for _, ca := range v.CertificateAuthorities {
		if ca.Secret != nil {
			add(source.SecretKind, ca.Secret.Namespace, ca.Secret.Name, "certificateAuthorities")
		} else if ca.ConfigMap != nil {
			add(source.ConfigMapKind, ca.ConfigMap.Namespace, ca.ConfigMap.Name, "certificateAuthorities")
		}
	}
	for _, c := range v.ClientCertificates {
		add(source.SecretKind, c.Secret.Namespace, c.Secret.Name, "clientCertificates")
	}
	if v.Proxy != nil && v.Proxy.Secret != nil {
		add(source.SecretKind, v.Proxy.Secret.Namespace, v.Proxy.Secret.Name, "proxy")
	}
	return refs
}

// AllSources lists what the Cluster's value and its pools' name, whichever nodes it is for.
func AllSources(c *topology.Cluster) []source.Ref {
	refs := Sources(c.Variables.RegistryAuth, c.Namespace, anyNodes)
	for _, p := range c.Pools {
		for _, ref := range Sources(p.Variables.RegistryAuth, c.Namespace, anyNodes) {
			if !slices.Contains(refs, ref) {
				refs = append(refs, ref)
			}
		}
	}
	return refs
}

func anyNodes(v1alpha1.Nodes) bool { return true }
