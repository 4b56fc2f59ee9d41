package topology

// Identity is a cloud identity for which a pool's kubelets get logins from a credential provider.
// A host is in lower case, with its port if it has one.
type Identity interface {
	// Serves reports whether the pool's nodes can pull from the host with it.
	Serves(host string) bool
	// Suits reports whether the host is of the kind that such an identity is for, whether or not this one serves it.
	Suits(host string) bool
	// Mirrors returns, for each mirrored registry that it can serve, the host whose login does. The notes say why it
	// cannot serve others, and where its token may be offered to a stranger.
	Mirrors(mirrors []Mirror) (served map[string]string, notes []string)
	// Provider returns the credential provider that answers for those mirrored registries. Its Args also suit every host that Serves.
	// It is zero for a pool whose nodes have no provider.
	Provider(served map[string]string) CredentialProvider
}

// Mirror is what an Identity must know of a registry's mirror.
type Mirror struct {
	// Registry is a host, or "*".
	Registry string
	// Hosts are those of its endpoints, and WithoutLogin the ones that no pull Secret covers.
	Hosts, WithoutLogin []string
	// Fallback says that the registry itself is tried last, and Unverified that an endpoint is reached without verified TLS.
	Fallback, Unverified bool
	// ForcedFallback says that RKE2 tries the registry all the same, because it is also an endpoint.
	ForcedFallback bool
}

// CredentialProvider is one entry in a kubelet's config of credential providers.
type CredentialProvider struct {
	// Config is the path of that config, and Entry is one line of JSON.
	Config, Entry string
	// Program is where the kubelet looks for it, and Source the installed program that it is made from.
	Program, Source string
	// Args are one or two arguments with which Source gives a login.
	Args [2]string
}
