package realnode

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"time"
)

// What the test's process and the node's first process agree on.
const (
	// controlSocket takes a command line in JSON, and answers with its Result.
	controlSocket = "/run/realnode.sock"
	// systemctlPath is the test's own binary, which acts as systemctl under that name.
	systemctlPath = "/usr/local/bin/systemctl"
	// kubeletFlagsFile is where kubeadm leaves the kubelet's flags.
	kubeletFlagsFile = "/var/lib/kubelet/kubeadm-flags.env"
	// nodeIP is from a range kept for documentation. The kubelet refuses a loopback address.
	nodeIP = "192.0.2.10"

	// patience is how long anything may take on a loaded machine.
	patience = 3 * time.Minute
)

// IdentityAddress is where every program on a node is told to ask for a managed identity's token, so
// that none tries a cloud's metadata address. Route it to a token service.
const IdentityAddress = "127.0.0.1:40342"

// machine is what the node's first process needs to know.
type machine struct {
	Name string
	// ReadOnly and Shared are the host's folders that the node sees, besides its system programs.
	ReadOnly, Shared []string
}

func logFile(service string) string { return "/var/log/" + service + ".log" }

func call(socket string, args []string) (Result, error) {
	var result Result
	conn, err := new(net.Dialer).DialContext(context.Background(), "unix", socket)
	if err != nil {
		return result, err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.SetDeadline(time.Now().Add(2 * patience)); err != nil {
		return result, err
	}
	if err := json.NewEncoder(conn).Encode(args); err != nil {
		return result, err
	}
	if err := json.NewDecoder(conn).Decode(&result); err != nil {
		return result, fmt.Errorf("running %s: %w", args[0], err)
	}
	return result, nil
}
