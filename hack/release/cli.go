package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// epoch is every file's time, so that the same source gives the same checksums. Zip has no earlier one.
var epoch = time.Date(1980, 1, 1, 0, 0, 0, 0, time.UTC)

type binary struct {
	os, arch string
	content  []byte
}

func (r *release) compile(ctx context.Context, platform string) (*binary, error) {
	b := &binary{}
	var ok bool
	if b.os, b.arch, ok = strings.Cut(strings.TrimSpace(platform), "/"); !ok {
		return nil, fmt.Errorf("the platform %q is not of the form linux/amd64", platform)
	}
	return b, inTempDir(func(dir string) (err error) {
		out := filepath.Join(dir, "latchkey")
		cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-o", out,
			"-ldflags", "-s -w -X github.com/capi-latchkey/latchkey/internal/version.release="+r.version, ".")
		cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+b.os, "GOARCH="+b.arch), os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("building for %s: %w", platform, err)
		}
		b.content, err = os.ReadFile(out)
		return err
	})
}

// archive packs the CLI with the licence, the manual and the examples.
func (r *release) archive(b *binary) (name string, content []byte, err error) {
	files, err := readFiles(os.DirFS("."), "LICENSE", "README.md", "docs", "examples")
	if err != nil {
		return "", nil, err
	}
	name = fmt.Sprintf("latchkey_%s_%s_%s", r.version, b.os, b.arch)
	if b.os == "windows" {
		var buffer bytes.Buffer
		files["latchkey.exe"] = b.content
		err = writeZip(&buffer, files)
		return name + ".zip", buffer.Bytes(), err
	}
	files["latchkey"] = b.content
	content, err = gzipTar(files)
	return name + ".tar.gz", content, err
}

func gzipTar(files map[string][]byte) ([]byte, error) {
	var buffer bytes.Buffer
	compressor := gzip.NewWriter(&buffer)
	err := errors.Join(writeTar(compressor, files), compressor.Close())
	return buffer.Bytes(), err
}

func readFiles(from fs.FS, roots ...string) (map[string][]byte, error) {
	files := map[string][]byte{}
	for _, root := range roots {
		if err := fs.WalkDir(from, root, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files[name], err = fs.ReadFile(from, name)
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func sortedNames(files map[string][]byte) []string { return slices.Sorted(maps.Keys(files)) }

func writeTar(to io.Writer, files map[string][]byte) error {
	w, folders := tar.NewWriter(to), map[string]bool{".": true}
	var addFolder func(string) error
	addFolder = func(name string) error {
		if folders[name] {
			return nil
		}
		folders[name] = true
		return errors.Join(addFolder(path.Dir(name)), w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755, ModTime: epoch}))
	}
	for _, name := range sortedNames(files) {
		header := &tar.Header{Name: name, Size: int64(len(files[name])), Mode: 0o644, ModTime: epoch}
		if name == "latchkey" {
			header.Mode = 0o755
		}
		if err := errors.Join(addFolder(path.Dir(name)), w.WriteHeader(header)); err != nil {
			return err
		}
		if _, err := w.Write(files[name]); err != nil {
			return err
		}
	}
	return w.Close()
}

func writeZip(to io.Writer, files map[string][]byte) error {
	w := zip.NewWriter(to)
	for _, name := range sortedNames(files) {
		file, err := w.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: epoch})
		if err != nil {
			return err
		}
		if _, err := file.Write(files[name]); err != nil {
			return err
		}
	}
	return w.Close()
}
