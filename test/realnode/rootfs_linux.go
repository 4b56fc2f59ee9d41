package realnode

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// kubeletSysctls are the host-wide settings that the kubelet writes unless they have these values.
// The node gets files in their place.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

// rootfs builds the node's root file system in dir. After the first error it does nothing.
type rootfs struct {
	dir string
	err error
}

// enterRoot gives this mount namespace a new root, in which nothing of the host can be written but m.Shared.
func enterRoot(m machine, dir string) error {
	hierarchies, err := readHierarchies()
	if err != nil {
		return err
	}
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	// This comes first: until then, a mount made here could appear on the host.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}

	r := &rootfs{dir: dir}
	r.mount("tmpfs", "/", "mode=755")
	r.addSystem()
	r.addDevices()
	r.addKernel(hierarchies)
	r.bindReadOnly(binary, systemctlPath)
	for _, folder := range m.ReadOnly {
		r.bindReadOnly(folder, folder)
	}
	for _, folder := range m.Shared {
		r.bind(folder, folder)
	}

	r.do("entering the new root", func() error { return os.Chdir(dir) })
	r.do("switching roots", func() error { return unix.PivotRoot(".", ".") })
	r.do("dropping the host's root", func() error { return unix.Unmount(".", unix.MNT_DETACH) })
	r.do("entering the new root", func() error { return os.Chdir("/") })
	// As under systemd. The peer groups are new, so they do not reach the host.
	r.do("sharing mounts with pods", func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") })
	return r.err
}

func (r *rootfs) addSystem() {
	for _, path := range []string{"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"} {
		if target, err := os.Readlink(path); err == nil {
			r.symlink(target, path)
		} else if _, err := os.Stat(path); err == nil {
			r.bindReadOnly(path, path)
		}
	}
	r.mount("tmpfs", "/usr/local", "mode=755")
	r.mount("tmpfs", "/tmp", "mode=1777")
	r.mount("tmpfs", "/run", "mode=755")
	for _, folder := range []string{"/root", "/var/log", "/var/lib", "/var/tmp"} {
		r.mkdir(folder)
	}
	r.symlink("../run", "/var/run")
}

func (r *rootfs) addDevices() {
	r.mount("tmpfs", "/dev", "mode=755")
	r.mount("tmpfs", "/dev/shm", "mode=1777")
	for minor, name := range map[uint32]string{3: "null", 5: "zero", 7: "full", 8: "random", 9: "urandom"} {
		path := r.path("/dev/" + name)
		r.do(path, func() error { return unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(1, minor))) })
		r.do(path, func() error { return os.Chmod(path, 0o666) })
	}
	// The kubelet insists on opening the kernel's log.
	r.symlink("null", "/dev/kmsg")
	r.symlink("/proc/self/fd", "/dev/fd")
	for fd, name := range []string{"stdin", "stdout", "stderr"} {
		r.symlink(fmt.Sprint("fd/", fd), "/dev/"+name)
	}
}

func (r *rootfs) addKernel(hierarchies []hierarchy) {
	r.mount("proc", "/proc", "")
	for _, path := range []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"} {
		if _, err := os.Stat(r.path(path)); err == nil {
			r.bindReadOnly(r.path(path), path)
		}
	}
	for name, value := range kubeletSysctls {
		standIn := "/run/sysctl/" + name
		r.mkdir(filepath.Dir(standIn))
		r.do(standIn, func() error { return os.WriteFile(r.path(standIn), []byte(value+"\n"), 0o644) })
		r.bind(r.path(standIn), "/proc/sys/"+name)
	}

	r.mount("sysfs", "/sys", "")
	r.makeReadOnly("/sys")
	if len(hierarchies) == 0 || !hierarchies[0].unified() {
		r.mount("tmpfs", cgroupRoot, "mode=755")
	}
	for _, h := range hierarchies {
		if h.controllers != "" {
			r.mount("cgroup", h.mountPoint, h.controllers)
			continue
		}
		r.mount("cgroup2", h.mountPoint, "")
		if h.unified() {
			// runc can enable controllers only below a cgroup that holds no process.
			leaf := filepath.Join(cgroupRoot, "services")
			r.mkdir(leaf)
			r.do(leaf, func() error { return enterCgroup(r.path(leaf)) })
		}
	}
}

func (r *rootfs) path(inside string) string { return filepath.Join(r.dir, inside) }

func (r *rootfs) do(what string, step func() error) {
	if r.err != nil {
		return
	}
	if err := step(); err != nil {
		r.err = fmt.Errorf("%s: %w", what, err)
	}
}

func (r *rootfs) mkdir(path string) {
	r.do(path, func() error { return os.MkdirAll(r.path(path), 0o755) })
}

func (r *rootfs) symlink(target, path string) {
	r.mkdir(filepath.Dir(path))
	r.do(path, func() error { return os.Symlink(target, r.path(path)) })
}

func (r *rootfs) mount(kind, path, options string) {
	r.mkdir(path)
	r.do("mounting "+path, func() error { return unix.Mount(kind, r.path(path), kind, 0, options) })
}

func (r *rootfs) bind(source, path string) {
	if info, err := os.Stat(source); err == nil && info.IsDir() {
		r.mkdir(path)
	} else if _, err := os.Stat(r.path(path)); err != nil {
		r.mkdir(filepath.Dir(path))
		r.do(path, func() error { return os.WriteFile(r.path(path), nil, 0o644) })
	}
	r.do("mounting "+source, func() error { return unix.Mount(source, r.path(path), "", unix.MS_BIND, "") })
}

func (r *rootfs) bindReadOnly(source, path string) {
	r.bind(source, path)
	r.makeReadOnly(path)
}

// makeReadOnly changes this one mount, and not the file system behind it.
func (r *rootfs) makeReadOnly(path string) {
	r.do("protecting "+path, func() error {
		return unix.Mount("", r.path(path), "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
	})
}
