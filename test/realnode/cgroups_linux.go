package realnode

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is one mounted tree of cgroups.
type hierarchy struct {
	// controllers is empty for cgroup v2.
	controllers string
	mountPoint  string
	// own is the folder of this process's cgroup.
	own string
}

func readHierarchies() ([]hierarchy, error) {
	content, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var hierarchies []hierarchy
	for line := range strings.Lines(string(content)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		folders := []string{strings.TrimPrefix(fields[1], "name=")}
		if fields[1] == "" {
			folders = []string{"", "unified"}
		}
		for _, folder := range folders {
			mountPoint := filepath.Join(cgroupRoot, folder)
			if _, err := os.Stat(filepath.Join(mountPoint, "cgroup.procs")); err == nil {
				hierarchies = append(hierarchies, hierarchy{fields[1], mountPoint, filepath.Join(mountPoint, fields[2])})
				break
			}
		}
	}
	return hierarchies, nil
}

// unified reports whether the host has cgroup v2 alone.
func (h hierarchy) unified() bool { return h.mountPoint == cgroupRoot }

// cgroup is the node's part of one hierarchy. The node sees it as the whole.
type cgroup struct {
	hierarchy
	dir string
}

type cgroups []cgroup

// createCgroups returns what it has created, also with an error.
func createCgroups(hierarchies []hierarchy, name string) (cgroups, error) {
	var groups cgroups
	for _, h := range hierarchies {
		parent := h.own
		if h.unified() {
			// A v2 cgroup that holds processes cannot hand controllers down.
			parent = h.mountPoint
		}
		dir := filepath.Join(parent, name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return groups, fmt.Errorf("creating the node's cgroup: %w", err)
		}
		groups = append(groups, cgroup{h, dir})
		if slices.Contains(strings.Split(h.controllers, ","), "cpuset") {
			if err := inheritCPUs(parent, dir); err != nil {
				return groups, err
			}
		}
	}
	return groups, nil
}

// inheritCPUs fills a new v1 cpuset, which takes no process while it is empty.
func inheritCPUs(parent, dir string) error {
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(parent, file))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, file), value, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func enterCgroup(dir string) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0o600)
}

// within calls start from inside the cgroups, because a new cgroup namespace is rooted where its creator is.
func (groups cgroups) within(start func() error) (err error) {
	for _, g := range groups {
		err = errors.Join(err, enterCgroup(g.dir))
	}
	if err == nil {
		err = start()
	}
	for _, g := range groups {
		err = errors.Join(err, enterCgroup(g.own))
	}
	return err
}

func (groups cgroups) remove() (err error) {
	for _, g := range groups {
		err = errors.Join(err, removeCgroup(g.dir))
	}
	return err
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeCgroup(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	// A cgroup stays busy for a moment after its last process has gone.
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		err := unix.Rmdir(dir)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return &fs.PathError{Op: "rmdir", Path: dir, Err: err}
		}
	}
}
