//go:build !windows

package windows_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
)

// listenOnPipe uses a Unix socket, which is what .NET takes a named pipe to be here.
func listenOnPipe(root string) (address string, listener net.Listener, err error) {
	address = filepath.Join(scratch, filepath.Base(root)+".sock")
	listener, err = new(net.ListenConfig).Listen(context.Background(), "unix", address)
	return address, listener, err
}

// isPrivate reads the mode that the fake Set-Acl has set, which follows a rename as an ACL does.
func isPrivate(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&os.ModeSticky != 0 && info.Mode().Perm()&0o077 == 0
}
