// Command release builds what users install, in the layout of a local clusterctl repository, or pushes
// the image and the chart that it built. Run it from the top of the checkout.
package main

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
)

// release is one version on its way into its folder.
type release struct {
	version string
	image   name.Tag
	chart   name.Tag
	dir     string
}

func main() {
	log.SetFlags(0)
	version := flag.String("version", "", "the version, such as v0.1.0")
	repository := flag.String("image", "", "the image's name, without a tag")
	charts := flag.String("chart", "", "the chart's name in a registry, without a tag")
	dist := flag.String("dist", "dist", "the folder of the clusterctl repository")
	platforms := flag.String("platforms", "", "the CLI's platforms, such as linux/amd64,darwin/arm64. The image gets the Linux ones")
	push := flag.Bool("push", false, "push the image and the chart of an earlier run, and build nothing")
	flag.Parse()

	if _, err := name.NewRepository(*repository, name.StrictValidation); err != nil {
		log.Fatalf("IMAGE must be a registry and a repository with no tag, such as registry.example.com/latchkey: %v", err)
	}
	image, err := name.NewTag(*repository + ":" + *version)
	if err != nil {
		log.Fatal(err)
	}
	chart, err := name.NewTag(strings.TrimPrefix(*charts, "oci://")+":"+strings.TrimPrefix(*version, "v"), name.StrictValidation)
	if err != nil {
		log.Fatalf("CHART must be a registry and a repository with no tag, such as registry.example.com/charts/latchkey: %v", err)
	}
	r := &release{version: *version, image: image, chart: chart, dir: filepath.Join(*dist, "runtime-extension-latchkey", *version)}
	if *push {
		if err = r.pushImage(context.Background()); err == nil {
			err = r.pushChart(context.Background())
		}
	} else {
		err = r.build(context.Background(), strings.Split(*platforms, ","))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (r *release) build(ctx context.Context, platforms []string) error {
	files, err := r.manifests()
	if err != nil {
		return err
	}
	if files[r.chartFile()], err = r.chartArchive(); err != nil {
		return err
	}
	files["images.txt"] = []byte(strings.Join([]string{r.image.Name(), updater.DefaultLinuxImage, updater.DefaultWindowsImage, ""}, "\n"))

	var linux []*binary
	for _, platform := range platforms {
		log.Printf("Building for %s (a few minutes the first time)", platform)
		b, err := r.compile(ctx, platform)
		if err != nil {
			return err
		}
		file, content, err := r.archive(b)
		if err != nil {
			return err
		}
		files[file] = content
		if b.os == "linux" {
			linux = append(linux, b)
		}
	}
	if len(linux) > 0 {
		log.Print("Building the image")
		if files[r.imageFile()], err = r.imageArchive(linux); err != nil {
			return err
		}
	}
	return r.write(files)
}

// write replaces the folder only once everything has been built.
func (r *release) write(files map[string][]byte) error {
	var checksums []byte
	for _, file := range sortedNames(files) {
		checksums = fmt.Appendf(checksums, "%x  %s\n", sha256.Sum256(files[file]), file)
	}
	files["checksums.txt"] = checksums
	if err := os.RemoveAll(r.dir); err != nil {
		return err
	}
	if err := os.MkdirAll(r.dir, 0o755); err != nil {
		return err
	}
	for _, file := range sortedNames(files) {
		path := filepath.Join(r.dir, file)
		if err := os.WriteFile(path, files[file], 0o644); err != nil {
			return err
		}
		log.Print(path)
	}
	return nil
}
