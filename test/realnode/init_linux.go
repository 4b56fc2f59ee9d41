package realnode

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// runInit is the node's first process. It prepares the machine, and becomes its init program once a line arrives.
func runInit(h hardware, mountPoint string) error {
	unix.Umask(0o022)
	// kubeadm asks for this setting, which belongs to the node's own network namespace.
	err := os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o600)
	if err := errors.Join(err, enterRoot(h, mountPoint), unix.Sethostname([]byte(h.Name)), raiseLoopback()); err != nil {
		return err
	}
	fmt.Println("ready")
	if _, err := bufio.NewReader(os.Stdin).ReadString('\n'); err != nil {
		return err
	}
	// With "container" set, systemd leaves the kernel and the hardware alone.
	return unix.Exec(h.Init[0], h.Init, append([]string{"container=realnode"}, environment...))
}

// raiseLoopback brings up the node's only interface, and gives it the node's address too.
func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP)
	alias, err := unix.NewIfreq("lo:node")
	if err != nil {
		return err
	}
	return errors.Join(
		unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback),
		alias.SetInet4Addr(net.ParseIP(nodeIP).To4()),
		unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias),
	)
}
