// Command check-manifests reads a YAML stream, and fails unless each object fits its own project's API type.
// It is a module of its own so that those projects' dependencies stay out of Latchkey's.
package main

import (
	"bufio"
	"errors"
	"io"
	"log"
	"os"

	certmanagerv1 "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	monitoringv1 "github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func main() {
	log.SetFlags(0)
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(certmanagerv1.AddToScheme, helmv2.AddToScheme, sourcev1.AddToScheme, monitoringv1.AddToScheme)
	err := kinds.AddToScheme(scheme)
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	for documents := yaml.NewYAMLReader(bufio.NewReader(os.Stdin)); err == nil; {
		var document []byte
		if document, err = documents.Read(); err == nil {
			_, _, err = decoder.Decode(document, nil, nil)
		}
	}
	if !errors.Is(err, io.EOF) {
		log.Fatal(err)
	}
}
