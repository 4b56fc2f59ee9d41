package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"sigs.k8s.io/yaml"
)

const (
	chartName = "latchkey"

	helmConfig  types.MediaType = "application/vnd.cncf.helm.config.v1+json"
	helmContent types.MediaType = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
)

func (r *release) chartFile() string { return chartName + "-" + r.chart.TagStr() + ".tgz" }

// chartMetadata returns Chart.yaml with the release's versions, as JSON.
func (r *release) chartMetadata() ([]byte, error) {
	text, err := os.ReadFile(filepath.Join("charts", chartName, "Chart.yaml"))
	if err != nil {
		return nil, err
	}
	var metadata map[string]any
	if err := yaml.Unmarshal(text, &metadata); err != nil {
		return nil, err
	}
	metadata["version"], metadata["appVersion"] = r.chart.TagStr(), r.version
	return json.Marshal(metadata)
}

// chartArchive packs the chart with the release's image as its default.
func (r *release) chartArchive() ([]byte, error) {
	files, err := readFiles(os.DirFS("charts"), chartName)
	if err != nil {
		return nil, err
	}
	metadata, err := r.chartMetadata()
	if err != nil {
		return nil, err
	}
	if files[chartName+"/Chart.yaml"], err = yaml.JSONToYAML(metadata); err != nil {
		return nil, err
	}
	// "helm show values" is the reference of the values, so the comments must stay.
	const values = chartName + "/values.yaml"
	files[values] = bytes.Replace(files[values], []byte(placeholderImage), []byte(r.image.Context().Name()), 1)
	return gzipTar(files)
}

// pushChart pushes what "helm push" would: the metadata as the config, and the archive as the only layer.
func (r *release) pushChart(ctx context.Context) error {
	archive, err := os.ReadFile(filepath.Join(r.dir, r.chartFile()))
	if err != nil {
		return err
	}
	metadata, err := r.chartMetadata()
	if err != nil {
		return err
	}
	options := []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)}
	var blobs []v1.Descriptor
	for _, blob := range []v1.Layer{static.NewLayer(metadata, helmConfig), static.NewLayer(archive, helmContent)} {
		descriptor, err := partial.Descriptor(blob)
		if err != nil {
			return err
		}
		if err := remote.WriteLayer(r.chart.Context(), blob, options...); err != nil {
			return fmt.Errorf("pushing the chart (CHART chooses where): %w", err)
		}
		blobs = append(blobs, *descriptor)
	}
	manifest, err := json.Marshal(v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: blobs[0], Layers: blobs[1:]})
	if err != nil {
		return err
	}
	if err := remote.Put(r.chart, &remote.Descriptor{Descriptor: v1.Descriptor{MediaType: types.OCIManifestSchema1}, Manifest: manifest}, options...); err != nil {
		return err
	}
	log.Printf("Pushed oci://%s", r.chart)
	return nil
}
