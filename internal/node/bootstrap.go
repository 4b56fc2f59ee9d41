package node

import (
	"fmt"
	"strings"

	"github.com/capi-latchkey/latchkey/topology"
)

// Where bootstrap data puts the installer and the bundles. These paths, and the commands below, are
// part of the -v1 patch.
const (
	LinuxDir   = "/etc/latchkey"
	WindowsDir = "C:/ProgramData/latchkey"
)

// Dir returns the installer's folder on that operating system.
func Dir(os topology.OS) string {
	if os == topology.Windows {
		return WindowsDir
	}
	return LinuxDir
}

// SecretName is the name of the derived Secret that holds a Cluster's installers and bundles.
func SecretName(cluster string) string { return cluster + "-latchkey" }

// InstallerKey is where the derived Secret keeps the installer for that pool.
func InstallerKey(p *topology.Pool) string { return installerName(p.OS) + packingOf(p) }

func installerName(os topology.OS) string {
	if os == topology.Windows {
		return "install.ps1"
	}
	return "install.sh"
}

// Patch makes a pool's machines run the installer on the bundles before they join. The templates get
// only references, so no change to the content replaces a machine.
func Patch(cluster string, p *topology.Pool, parts []Part) error {
	dir, command, orStop := Dir(p.OS), "sh", "|| exit 1"
	if p.OS == topology.Windows {
		// cloudbase-init runs all commands as one batch file, which carries on after a failure.
		command, orStop = "powershell.exe -NoProfile -NonInteractive -ExecutionPolicy Bypass -File", "|| exit /b 1"
	}

	secret, packing := SecretName(cluster), packingOf(p)
	files := make([]topology.File, 0, 4)
	add := func(name, key, permissions string) {
		files = append(files, topology.File{
			Path: dir + "/" + name, Permissions: permissions, Secret: secret, Key: key, Gzip: packing == compressed,
		})
	}
	add(installerName(p.OS), InstallerKey(p), "0700")
	for i := range parts {
		if parts[i].LiveOnly {
			continue
		}
		if err := p.CheckBootstrap(parts[i].Variable); err != nil {
			return err
		}
		add(parts[i].Name+".bundle", parts[i].Key(p), "0600")
	}
	if len(files) == 1 {
		return nil
	}
	if err := p.Bootstrap.AddFiles(files...); err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}

	words := append(make([]string, 0, 8), command)
	for _, f := range files {
		words = append(words, f.Path)
	}
	p.Bootstrap.RunBeforeJoin(strings.Join(append(words, orStop), " "))
	return nil
}
