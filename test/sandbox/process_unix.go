//go:build unix

package sandbox

import "syscall"

// inProcessGroup puts a child in that process group, or for 0 in a new one.
func inProcessGroup(id int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: id}
}
