package main

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"testing/fstest"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func (r *release) imageFile() string { return "latchkey_" + r.version + "_image.tar" }

// imageArchive returns an OCI layout, as a tar file, that holds one index with an image for each binary.
func (r *release) imageArchive(binaries []*binary) (archive []byte, err error) {
	var index v1.ImageIndex = empty.Index
	for _, b := range binaries {
		image, err := r.imageOf(b)
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: b.os, Architecture: b.arch}}})
	}
	err = inTempDir(func(dir string) error {
		path, err := layout.Write(dir, empty.Index)
		if err != nil {
			return err
		}
		names := map[string]string{"org.opencontainers.image.ref.name": r.version, "io.containerd.image.name": r.image.Name()}
		if err := path.AppendIndex(index, layout.WithAnnotations(names)); err != nil {
			return err
		}
		files, err := readFiles(os.DirFS(dir), ".")
		if err != nil {
			return err
		}
		var buffer bytes.Buffer
		err = writeTar(&buffer, files)
		archive = buffer.Bytes()
		return err
	})
	return archive, err
}

// imageOf has no base image: the binary is static, and needs only the public CAs.
func (r *release) imageOf(b *binary) (v1.Image, error) {
	var roots []byte
	for root := range bundle.Roots() {
		// A PEM file cannot say that a root is trusted only in part.
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	var content bytes.Buffer
	if err := writeTar(&content, map[string][]byte{"latchkey": b.content, "etc/ssl/certs/ca-certificates.crt": roots}); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: b.os, Architecture: b.arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User: "65532:65532", Entrypoint: []string{"/latchkey"},
			Labels: map[string]string{"org.opencontainers.image.version": r.version, "org.opencontainers.image.licenses": "Apache-2.0"},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func (r *release) pushImage(ctx context.Context) error {
	return inTempDir(func(dir string) error {
		if err := unpack(filepath.Join(r.dir, r.imageFile()), dir); err != nil {
			return fmt.Errorf(`%w. Run "make release" first, with the same VERSION`, err)
		}
		outer, err := layout.ImageIndexFromPath(dir)
		if err != nil {
			return err
		}
		manifest, err := outer.IndexManifest()
		if err != nil {
			return err
		}
		digest := manifest.Manifests[0].Digest
		index, err := outer.ImageIndex(digest)
		if err != nil {
			return err
		}
		if err := remote.WriteIndex(r.image, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
			return err
		}
		log.Printf("Pushed %s@%s", r.image, digest)
		return nil
	})
}

func unpack(archive, dir string) error {
	content, err := os.ReadFile(archive)
	if err != nil {
		return err
	}
	files := fstest.MapFS{}
	for r := tar.NewReader(bytes.NewReader(content)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return os.CopyFS(dir, files)
		}
		if err != nil {
			return err
		}
		if header.Typeflag == tar.TypeReg {
			files[header.Name] = &fstest.MapFile{}
			if files[header.Name].Data, err = io.ReadAll(r); err != nil {
				return err
			}
		}
	}
}

func inTempDir(work func(dir string) error) error {
	dir, err := os.MkdirTemp("", "latchkey-release-")
	if err != nil {
		return err
	}
	return errors.Join(work(dir), os.RemoveAll(dir))
}
