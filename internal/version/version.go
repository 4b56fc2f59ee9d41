// Package version says which release a binary is.
package version

import "runtime/debug"

// release is set by the linker in a release build.
var release string

// String returns the release, or what the Go toolchain recorded about a build from source.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
