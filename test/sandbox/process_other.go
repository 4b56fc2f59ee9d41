//go:build !unix

package sandbox

import "syscall"

// The sandbox does not run here. This lets the packages whose tests import it compile.
func inProcessGroup(int) *syscall.SysProcAttr { return nil }
