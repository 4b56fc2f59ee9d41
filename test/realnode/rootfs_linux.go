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

// enterRoot gives this mount namespace a new root, in which nothing of the host can be written but h.Shared.
func enterRoot(h hardware, dir string) error {
	hierarchies, err := readHierarchies()
	if err != nil {
		return err
	}
	// This comes first: until then, a mount made here could appear on the host.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}

	r := &rootfs{dir: dir}
	r.addDisk(h.Disk)
	r.addDevices()
	r.addKernel(hierarchies)
	for path, source := range h.ReadOnly {
		r.bindReadOnly(source, path)
	}
	for _, folder := range h.Shared {
		r.bind(folder, folder)
	}

	r.do("entering the new root", func() error { return os.Chdir(r.dir) })
	r.do("switching roots", func() error { return unix.PivotRoot(".", ".") })
	r.do("dropping the host's root", func() error { return unix.Unmount(".", unix.MNT_DETACH) })
	r.do("entering the new root", func() error { return os.Chdir("/") })
	// As under systemd. The peer groups are new, so they do not reach the host.
	r.do("sharing mounts with pods", func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") })
	return r.err
}

// addDisk lays memory over the disk, and makes that the folder to build on.
func (r *rootfs) addDisk(disk string) {
	r.mount("tmpfs", "/", "mode=755")
	r.mkdir("/changes")
	r.mkdir("/work")
	// The disk's own path may hold a comma or a colon.
	r.bindReadOnly(disk, "/disk")
	r.mount("overlay", "/root", "lowerdir="+r.path("/disk")+",upperdir="+r.path("/changes")+",workdir="+r.path("/work"))
	r.dir = r.path("/root")
	r.mount("tmpfs", "/tmp", "mode=1777")
	r.mount("tmpfs", "/run", "mode=755")
	// An overlay cannot hold the overlays of containers.
	r.mount("tmpfs", "/var/lib/containerd", "mode=755")
}

func (r *rootfs) addDevices() {
	r.mount("tmpfs", "/dev", "mode=755")
	r.mount("tmpfs", "/dev/shm", "mode=1777")
	for minor, name := range map[uint32]string{3: "null", 5: "zero", 7: "full", 8: "random", 9: "urandom"} {
		path := r.path("/dev/" + name)
		r.do(path, func() error { return unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(1, minor))) })
		r.do(path, func() error { return os.Chmod(path, 0o666) })
	}
	r.do("/dev/tty", func() error { return unix.Mknod(r.path("/dev/tty"), unix.S_IFCHR|0o666, int(unix.Mkdev(5, 0))) })
	r.mount("devpts", "/dev/pts", "newinstance,ptmxmode=0666")
	r.symlink("pts/ptmx", "/dev/ptmx")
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
		if h.controllers == "" {
			r.mount("cgroup2", h.mountPoint, "")
		} else {
			r.mount("cgroup", h.mountPoint, h.controllers)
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
