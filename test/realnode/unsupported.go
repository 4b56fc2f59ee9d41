//go:build !linux

package realnode

import (
	"errors"
	"os/exec"
)

// These let tests that use a node compile everywhere. Require ends them before they get here.

func keeperCommand(string) (*exec.Cmd, error) { return nil, errors.ErrUnsupported }

func (m *machine) inNetwork(func() error) error { return errors.ErrUnsupported }
