package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"sigs.k8s.io/kustomize/api/filters/imagetag"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"
)

// placeholderImage is the name that config/manager gives the image.
const placeholderImage = "registry.example.com/latchkey"

// manifests returns the two files that clusterctl reads.
func (r *release) manifests() (map[string][]byte, error) {
	metadata, err := r.metadata()
	if err != nil {
		return nil, err
	}
	options := krusty.MakeDefaultOptions()
	// This order puts the namespace first, which kubectl needs.
	options.Reorder = krusty.ReorderOptionLegacy
	objects, err := krusty.MakeKustomizer(options).Run(filesys.MakeFsOnDisk(), "config/default")
	if err != nil {
		return nil, err
	}
	if err := objects.ApplyFilter(imagetag.LegacyFilter{
		ImageTag: types.Image{Name: placeholderImage, NewName: r.image.Context().Name(), NewTag: r.version},
	}); err != nil {
		return nil, err
	}
	components, err := objects.AsYaml()
	return map[string][]byte{"metadata.yaml": metadata, "runtime-extension-components.yaml": components}, err
}

// metadata refuses a version that clusterctl would refuse later.
func (r *release) metadata() ([]byte, error) {
	const path = "config/metadata.yaml"
	bare, prefixed := strings.CutPrefix(r.version, "v")
	version, err := semver.Parse(bare)
	if err != nil || !prefixed {
		return nil, fmt.Errorf("VERSION is %q. Give one such as v0.1.0", r.version)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	type series struct{ Major, Minor uint64 }
	var metadata struct{ ReleaseSeries []series }
	if err := yaml.Unmarshal(content, &metadata); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if !slices.Contains(metadata.ReleaseSeries, series{version.Major, version.Minor}) {
		return nil, fmt.Errorf("%s has no release series for %s. Add one", path, r.version)
	}
	return content, nil
}
