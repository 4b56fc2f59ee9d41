package testkeystone

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/capi-latchkey/latchkey/test/programs"
)

// serve works on a copy of the database in memory. The shell is the first process of its namespace and ends when its
// input does, so nothing outlives the test binary.
const serve = `mount -t tmpfs tmpfs "$0/tmp"; cp -a "$0/state/." "$0/tmp"; mount --bind "$0/tmp" "$0/state"
{ unshare --root="$0" env -i PATH=/usr/bin PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1 keystone-wsgi-public --host 127.0.0.1 --port 0 2>&1 || echo ended; } &
read -r _`

var (
	errUnavailable = errors.New(`the test Keystone needs root, and its disk: run "make tools" as root`)
	announcement   = regexp.MustCompile(`^Available at http://.*:(\d+)/`)
	// lifeline is kept from the garbage collector, which would close it.
	lifeline io.Closer //nolint:unused // Only its existence matters.
)

// process starts the one Keystone of this test binary, which takes seconds, and returns its plain address.
var process = sync.OnceValues(func() (*url.URL, error) {
	disk := filepath.Join(programs.Root(), ".cache", "disks", "keystone")
	if _, err := os.Stat(disk); err != nil || os.Geteuid() != 0 {
		return nil, errUnavailable
	}
	cmd := exec.CommandContext(context.Background(), "unshare", "--mount", "--pid", "--fork", "sh", "-ec", serve, disk)
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	cmd.Stderr, lifeline = cmd.Stdout, input
	if err := errors.Join(inputErr, outputErr, cmd.Start()); err != nil {
		return nil, err
	}
	var log strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan() && lines.Text() != "ended"; {
		if port := announcement.FindStringSubmatch(lines.Text()); port != nil {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return url.Parse("http://127.0.0.1:" + port[1])
		}
		fmt.Fprintln(&log, lines.Text())
	}
	return nil, fmt.Errorf("the test Keystone did not start:\n%s", &log)
})
