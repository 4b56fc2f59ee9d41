package node

import (
	"encoding/base64"

	"github.com/capi-latchkey/latchkey/topology"
)

// The kinds of record about the kubelet's credential providers. An installer for user data knows them only on a
// platform that has a provider.
const (
	// ProgramRecord fails the installation unless a provider's program is on the node or can be downloaded.
	// Fields: path, URL or "", SHA-256 or "", and the advice to print if it is missing.
	ProgramRecord = "program"

	// ProviderRecord adds an entry to a provider config that is not Latchkey's. Fields: the Config, Program, Source
	// and Entry of a topology.CredentialProvider. The entry's name must contain ProviderMark.
	ProviderRecord = "provider"

	// MirrorProviderRecord is a ProviderRecord in a registry bundle, which goes where the node's ProviderRecord does if it has one.
	//
	// containerd offers the provider's token to every endpoint, so the kubelet must have this entry exactly while
	// the mirrors are in place. The two change together while the kubelet is stopped, or neither does.
	MirrorProviderRecord = "mirror-provider"

	// HeldRecord names the records that stay as they were when a MirrorProviderRecord cannot change, or when
	// the node has no provider. Fields: the start of each one's line, one to a line.
	HeldRecord = "held"

	// SandboxPullRecord pulls an image with the provider's login, and pins it. Fields: the image, and the provider's two Args.
	SandboxPullRecord = "sandbox-pull"

	// ProviderLoginRecord says how a pre-pull on Windows gets a login. Fields: a host, and the provider's two Args.
	ProviderLoginRecord = "provider-login"

	// OnlyWhereRecord makes the installer pass over the bundle unless a file has some text. Fields: path, text.
	OnlyWhereRecord = "only-where"

	// KubeletReadsRecord says that the kubelet reads a file of the bundle only when it starts. Fields: path.
	KubeletReadsRecord = "kubelet-reads"
)

// ProviderMark is in the name of each provider that Latchkey adds to a config, and tells its line from the others.
const ProviderMark = "by-latchkey"

// AddProvider adds a ProviderRecord or a MirrorProviderRecord.
func (b *Bundle) AddProvider(kind string, p topology.CredentialProvider) {
	b.Add(kind, p.Config, p.Program, p.Source, p.Entry)
}

// LineStart returns how the line of a record with those first fields begins. It has more fields, and none of these is empty.
func LineStart(kind string, fields ...string) string {
	start := kind + " "
	for _, field := range fields {
		start += base64.StdEncoding.EncodeToString([]byte(field)) + " "
	}
	return start
}
