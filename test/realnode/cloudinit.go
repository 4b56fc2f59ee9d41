package realnode

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

const joinConfigFile = "/run/kubeadm/kubeadm-join-config.yaml"

type cloudConfig struct {
	Files    []cloudFile `json:"write_files"`
	Commands []string    `json:"runcmd"`
}

type cloudFile struct {
	Path        string `json:"path"`
	Encoding    string `json:"encoding"`
	Permissions string `json:"permissions"`
	Content     string `json:"content"`
}

// hostNameInJinja matches the ways in which CAPZ's and CAPO's classes ask cloud-init for the host name.
var hostNameInJinja = regexp.MustCompile(`\{\{ *(ds\.meta_data\["local_hostname"\]|(ds\.meta_data\.|v1\.)?local_hostname) *\}\}`)

// Boot does with a worker's kubeadm bootstrap data what cloud-init does, up to "kubeadm join": it
// writes the files and runs the commands. It keeps the kubelet's flags for Join. The result is that
// of the commands.
func (n *Node) Boot(bootstrapData []byte) Result {
	n.t.Helper()
	var config cloudConfig
	n.must(yaml.Unmarshal(hostNameInJinja.ReplaceAllLiteral(bootstrapData, []byte(n.Name)), &config))
	for _, f := range config.Files {
		content, err := f.decode()
		n.must(err)
		mode, err := strconv.ParseUint(cmp.Or(f.Permissions, "0644"), 8, 32)
		n.must(err)
		n.WriteFile(f.Path, content, fs.FileMode(mode))
	}

	joinConfig, err := n.ReadFile(joinConfigFile)
	n.must(err)
	n.kubeletArgs, err = kubeletArgs(joinConfig)
	n.must(err)

	join := slices.IndexFunc(config.Commands, func(command string) bool { return strings.HasPrefix(command, "kubeadm join ") })
	if join < 0 {
		n.must(errors.New(`the bootstrap data does not run "kubeadm join"`))
	}
	// cloud-init runs them as one script, which carries on after a failure unless a command exits.
	const script = "/var/lib/cloud/instance/scripts/runcmd"
	n.WriteFile(script, []byte("#!/bin/sh\n"+strings.Join(config.Commands[:join], "\n")+"\nexit 0\n"), 0o700)
	return n.Run(script)
}

func (f cloudFile) decode() ([]byte, error) {
	switch f.Encoding {
	case "":
		return []byte(f.Content), nil
	case "base64":
		return base64.StdEncoding.DecodeString(f.Content)
	case "gzip+base64":
		packed, err := base64.StdEncoding.DecodeString(f.Content)
		if err != nil {
			return nil, err
		}
		r, err := gzip.NewReader(bytes.NewReader(packed))
		if err != nil {
			return nil, err
		}
		return io.ReadAll(r)
	}
	return nil, fmt.Errorf("%s has the unknown encoding %q", f.Path, f.Encoding)
}

// kubeletArgs reads kubeadm's v1beta4, which Cluster API writes for Kubernetes 1.31 and later.
func kubeletArgs(joinConfig []byte) ([]string, error) {
	var config struct {
		NodeRegistration struct {
			KubeletExtraArgs []struct{ Name, Value string }
		}
	}
	if err := yaml.Unmarshal(joinConfig, &config); err != nil {
		return nil, fmt.Errorf("%s: %w", joinConfigFile, err)
	}
	var args []string
	for _, arg := range config.NodeRegistration.KubeletExtraArgs {
		args = append(args, "--"+arg.Name+"="+arg.Value)
	}
	return args, nil
}
