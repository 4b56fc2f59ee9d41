package windows_test

import (
	"net"
	"path/filepath"
	"regexp"

	"github.com/Microsoft/go-winio"
	"golang.org/x/sys/windows"
)

// listenOnPipe listens as containerd does.
func listenOnPipe(root string) (address string, listener net.Listener, err error) {
	address = `\\.\pipe\` + filepath.Base(scratch) + "-" + filepath.Base(root)
	listener, err = winio.ListenPipe(address, nil)
	return address, listener, err
}

var privateDescriptor = regexp.MustCompile(`^O:BAD:P(AI)?(\(A;(OICI)?;FA;;;(SY|BA)\)){2}$`)

func isPrivate(path string) bool {
	sd, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.OWNER_SECURITY_INFORMATION|windows.DACL_SECURITY_INFORMATION)
	return err == nil && privateDescriptor.MatchString(sd.String())
}
