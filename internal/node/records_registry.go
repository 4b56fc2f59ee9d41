package node

// The kinds of record in a registry bundle. A kubeadm pool gets the kubelet's and containerd's, and an
// RKE2 pool gets the kubelet's and RKE2's. A kind with nothing to say is left out.
//
// The node's config.json and config.toml belong to its image and its operators, so an installer marks
// what it adds to them and keeps what it displaces. Each run first undoes the marked changes and then
// makes the bundle's. That is what makes removal exact, and lets edits by hand survive an update.
const (
	// KubeletLoginsRecord merges logins into the kubelet's config.json. Fields: path, a whole
	// config.json, and a regular expression that POSIX and .NET read alike.
	//
	// Every entry of that config.json has the member "latchkey": true. The node's own entries whose
	// lower-cased key matches the expression move from "auths" to "latchkeyReplaced", where the kubelet
	// does not look.
	KubeletLoginsRecord = "kubelet-logins"

	// ContainerdLoginRecord adds one host's login to config.toml, in place of the node's own for that
	// host. Fields: config version, host, and a TOML table: its header, then one key to a line.
	ContainerdLoginRecord = "containerd-login"

	// ContainerdKeyRecord sets one key in config.toml. Fields: config version, the header of its table
	// with the brackets, the bare key, and the value as one line of TOML.
	ContainerdKeyRecord = "containerd-key"

	// ContainerdHostsRecord writes a file below the first folder of containerd's config_path, which the
	// installer sets if the node has none. A hosts.toml is merged with the node's own. Fields: a relative path with forward slashes, content.
	ContainerdHostsRecord = "containerd-hosts"

	// MirrorLoginRecord says that the hosts.toml files carry a host's login, each in a line that starts
	// with "header = ". Where containerd needs no more, its ContainerdLoginRecord is left out. Fields: host.
	MirrorLoginRecord = "mirror-login"

	// ServiceFileRecord is a FileRecord that services read only when they start. Fields: path, content,
	// and their names, joined by commas. On Windows the one such file is ProxyFile, and has one reader.
	ServiceFileRecord = "service-file"

	// RKE2FileRecord is a FileRecord that RKE2 reads only when it starts. Fields: path, content.
	RKE2FileRecord = "rke2-file"
)

// ProxyFile is in an installer's folder, and has a line NAME=VALUE for each of the proxy's variables.
const ProxyFile = "proxy.env"

// The config versions that records are rendered for. An installer takes the first that containerd loads as meant.
const (
	ConfigVersion2 = "2"
	// ConfigVersion3 also serves version 4, which has the same registry tables.
	ConfigVersion3 = "3"
)
