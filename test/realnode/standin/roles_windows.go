package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"github.com/Microsoft/go-winio"
	"golang.org/x/sys/windows/svc/mgr"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/test/realnode/cripull"
)

const kubeadmFlags = `C:\var\lib\kubelet\kubeadm-flags.env`

func play(name string, args []string) error {
	switch name {
	case "services-standin":
		return manageService(args[0], args[1], args[2:])
	case "kube-log-runner":
		// A native service knows only its own command line.
		return serveKubelet(func() []string { return args })
	case "nssm":
		return serveKubelet(func() []string {
			flags, _ := os.ReadFile(kubeadmFlags)
			return strings.Fields(string(flags))
		})
	case "kubeadm":
		return join(args[len(args)-1])
	case "crictl":
		// A node without logins has no file.
		logins, _ := os.ReadFile(`C:\var\lib\kubelet\config.json`)
		return cripull.Pull(context.Background(), func(ctx context.Context, _ string) (net.Conn, error) {
			return winio.DialPipeContext(ctx, `\\.\pipe\containerd-containerd`)
		}, logins, args[len(args)-1])
	case "curl":
		config, err := io.ReadAll(os.Stdin)
		return errors.Join(err, record("curl", append(args, string(config))))
	}
	return errors.New("there is no such stand-in")
}

// record adds a line to the program's log, for the test to read.
func record(program string, args []string) error {
	log, err := os.OpenFile(`C:\var\log\`+program+".json", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(log).Encode(args), log.Close())
}

// serveKubelet is a kubelet that only says which flags it has. Like the real one, it cannot start before the join.
func serveKubelet(flags func() []string) error {
	return serve("kubelet", func() (*os.Process, error) {
		if _, err := os.Stat(kubeadmFlags); err != nil {
			return nil, err
		}
		return nil, record("kubelet", flags())
	})
}

// join leaves the kubelet's extra flags where kubeadm does, and starts its service.
func join(configFile string) error {
	content, err := os.ReadFile(configFile)
	if err != nil {
		return err
	}
	var config struct {
		NodeRegistration struct {
			KubeletExtraArgs []struct{ Name, Value string }
		}
	}
	if err := yaml.Unmarshal(content, &config); err != nil {
		return err
	}
	var flags []byte
	for _, arg := range config.NodeRegistration.KubeletExtraArgs {
		flags = fmt.Appendf(flags, "--%s=%s ", arg.Name, arg.Value)
	}
	if err := os.WriteFile(kubeadmFlags, flags, 0o600); err != nil {
		return err
	}
	return withService("kubelet", func(s *mgr.Service) error { return s.Start() })
}
