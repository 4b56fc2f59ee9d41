package testregistry

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Linux returns the Linux platform of this machine's architecture.
func Linux() v1.Platform { return v1.Platform{OS: "linux", Architecture: runtime.GOARCH} }

// Windows returns the Windows platform with the given os.version, such as "10.0.20348.2700".
func Windows(osVersion string) v1.Platform {
	return v1.Platform{OS: "windows", Architecture: "amd64", OSVersion: osVersion}
}

// Push stores an index with one tiny image for each platform, or for Linux if none is given.
// The reference has no host: "team/app:1". The images hold no program, and each reference has
// content of its own, so that no pull is served from what another left behind.
func (r *Registry) Push(reference string, platforms ...v1.Platform) error {
	if len(platforms) == 0 {
		platforms = []v1.Platform{Linux()}
	}
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, platform := range platforms {
		image, err := NewImage(platform, map[string][]byte{"name": []byte(reference + " " + platform.String())})
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	return r.push(reference, index)
}

// PushPause stores a Linux image that runs until it is told to stop. It serves as a sandbox image.
func (r *Registry) PushPause(reference string) error {
	image, err := PauseImage()
	if err != nil {
		return err
	}
	return r.push(reference, image)
}

// PushImage stores the given image, with no index above it.
func (r *Registry) PushImage(reference string, image v1.Image) error { return r.push(reference, image) }

func (r *Registry) push(reference string, content remote.Taggable) error {
	tag, err := name.NewTag("registry.invalid/" + reference)
	if err == nil {
		err = remote.Push(tag, content, remote.WithTransport(direct{r.store}))
	}
	if err != nil {
		return fmt.Errorf("pushing %s: %w", reference, err)
	}
	return nil
}

// direct hands requests straight to the store, so a push needs no login and leaves no record.
type direct struct{ store http.Handler }

func (d direct) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	if req.Body == nil {
		req.Body = http.NoBody
	}
	defer func() { _ = req.Body.Close() }()
	w := httptest.NewRecorder()
	d.store.ServeHTTP(w, req)
	response := w.Result()
	response.Request = req
	return response, nil
}

// PushBare stores a Windows image with no layers, which is all that containerd can unpack under Wine.
func (r *Registry) PushBare(reference string) error {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "windows", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Labels: map[string]string{"name": reference}},
	})
	if err != nil {
		return err
	}
	return r.push(reference, image)
}

// NewImage builds an image of one layer from executable files, keyed by path with no leading slash.
func NewImage(platform v1.Platform, files map[string][]byte, entrypoint ...string) (v1.Image, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if err := w.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(files[path]))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(files[path]); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	}, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           platform.OS,
		OSVersion:    platform.OSVersion,
		Architecture: platform.Architecture,
		Variant:      platform.Variant,
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       v1.Config{Entrypoint: entrypoint},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

const pauseSource = `package main

import (
	"os"
	"os/signal"
	"syscall"
)

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	<-stop
}
`

// PauseImage returns the image that PushPause stores. The first call builds its program with Go.
func PauseImage() (v1.Image, error) { return pauseImage() }

var pauseImage = sync.OnceValues(func() (v1.Image, error) { return ProgramImage("pause", pauseSource) })

// ProgramImage builds a Go program of one file, and returns a Linux image that holds it at the path,
// which has no leading slash, and runs it.
func ProgramImage(path, source string) (v1.Image, error) {
	dir, err := os.MkdirTemp("", "program")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.WriteFile(filepath.Join(dir, "main.go"), []byte(source), 0o600); err != nil {
		return nil, err
	}
	build := exec.CommandContext(context.Background(), "go", "build", "-ldflags=-s -w", "-o", "program", "main.go")
	build.Dir = dir
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux")
	if out, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building %s: %w\n%s", path, err, out)
	}
	program, err := os.ReadFile(filepath.Join(dir, "program"))
	if err != nil {
		return nil, err
	}
	return NewImage(Linux(), map[string][]byte{path: program}, "/"+path)
}
