// This program stands in for containerd.exe where the real one cannot be had: on Windows, and where a
// test needs several releases. Its version is appended to its own file.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/pelletier/go-toml/v2"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if args[0] == "--version" {
		path, _ := os.Executable()
		self, err := os.ReadFile(path)
		fmt.Printf("containerd github.com/containerd/containerd v%s 0000000\n", self[bytes.LastIndexByte(self, '\n')+1:])
		return err
	}
	text, err := os.ReadFile(args[1])
	if err != nil {
		return err
	}
	var config map[string]any
	if err := toml.Unmarshal(text, &config); err != nil {
		row := 0
		if at, ok := errors.AsType[*toml.DecodeError](err); ok {
			row, _ = at.Position()
		}
		// It quotes the whole file, which the installer must not pass on.
		return fmt.Errorf("failed to unmarshal TOML at row %d column 1: %s", row, text)
	}
	return toml.NewEncoder(os.Stdout).Encode(config)
}
