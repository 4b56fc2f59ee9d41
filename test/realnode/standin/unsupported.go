//go:build !windows

package main

import "errors"

func play(string, []string) error { return errors.ErrUnsupported }
