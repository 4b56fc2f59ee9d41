package node

import (
	"embed"
	"encoding/base64"
	"regexp"
	"strings"
)

//go:embed linux/*.sh linux/*.awk
var linuxSources embed.FS

// The two ways in which the Linux installer's files name each other: ". ./name.sh" and '@name.awk@'.
var linuxInclude = regexp.MustCompile(`(?m)^\. \./\w+\.sh$|@\w+\.awk@`)

// SelfUnpacking returns a Linux installer at half its size, for Ignition, which cannot
// decompress a file. The plain script would leave too little of OpenStack's user data.
func SelfUnpacking(script []byte) []byte {
	return []byte("#!/bin/sh\n" +
		"script=$(printf %s '" + base64.URLEncoding.EncodeToString(deflate(script)) + "' | tr _- /+ | base64 -d | gzip -dc) ||\n" +
		"{ echo 'latchkey: error: the installer cannot unpack itself with base64 and gzip'; exit 1; }\n" +
		"eval \"$script\"\n")
}

// joinLinuxSource drops comments and indentation, because user data is small. No string in these files
// spans lines, so that changes no meaning.
func joinLinuxSource(name string, providers bool) string {
	if name == "providers.sh" && !providers {
		return "provider_records=\nproviders() { :; }"
	}
	source, err := linuxSources.ReadFile("linux/" + name)
	if err != nil {
		panic(err)
	}
	var script strings.Builder
	for line := range strings.Lines(string(source)) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			script.WriteString(line + "\n")
		}
	}
	return linuxInclude.ReplaceAllStringFunc(script.String(), func(include string) string {
		return strings.TrimSpace(joinLinuxSource(strings.Trim(include, ". /@"), providers))
	})
}
