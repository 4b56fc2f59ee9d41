// Package published reads the templates that the Azure and OpenStack providers
// publish, from their Go modules. Use it to test against classes that people
// really run, without a copy in this repository.
package published

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/drone/envsubst/v2"

	"github.com/capi-latchkey/latchkey/test/programs"
)

// The providers' modules.
const (
	CAPZ = "sigs.k8s.io/cluster-api-provider-azure"
	CAPO = "sigs.k8s.io/cluster-api-provider-openstack"
)

// Template names a file in a module.
type Template struct{ Module, Path string }

// The published classes, each with the Cluster that uses it.
var (
	// AzureClass has the worker classes <cluster>-worker and <cluster>-worker-win.
	AzureClass   = Template{CAPZ, "templates/test/ci/cluster-template-prow-clusterclass-ci-default.yaml"}
	AzureCluster = Template{CAPZ, "templates/test/ci/cluster-template-prow-topology.yaml"}

	AKSClass      = Template{CAPZ, "templates/cluster-template-aks-clusterclass.yaml"}
	AKSCluster    = Template{CAPZ, "templates/cluster-template-aks-topology.yaml"}
	AKSASOClass   = Template{CAPZ, "templates/cluster-template-aks-aso-clusterclass.yaml"}
	AKSASOCluster = Template{CAPZ, "templates/cluster-template-aks-aso-topology.yaml"}

	AzureRKE2Class   = Template{CAPZ, "templates/test/ci/cluster-template-prow-clusterclass-ci-rke2.yaml"}
	AzureRKE2Cluster = Template{CAPZ, "templates/test/ci/cluster-template-prow-topology-rke2.yaml"}

	// OpenStackClass has the worker class default-worker. Its Cluster reads the
	// cloud capo-e2e from the Secret dev-test-cloud-config, and boots with
	// Ignition unless INJECT_IGNITION_SYSEXT is "false".
	OpenStackClass   = Template{CAPO, "templates/clusterclass-dev-test.yaml"}
	OpenStackCluster = Template{CAPO, "templates/cluster-template-topology.yaml"}
)

// defaults fill the placeholders for which the templates have no default of their own.
var defaults = map[string]string{
	"ASO_CREDENTIAL_SECRET_NAME":             "aso-credentials",
	"AZURE_CLIENT_ID_USER_ASSIGNED_IDENTITY": "33333333-3333-3333-3333-333333333333",
	"AZURE_CONTROL_PLANE_MACHINE_TYPE":       "Standard_D2s_v3",
	"AZURE_LOCATION":                         "westeurope",
	"AZURE_NODE_MACHINE_TYPE":                "Standard_D2s_v3",
	"AZURE_SUBSCRIPTION_ID":                  "11111111-1111-1111-1111-111111111111",
	"AZURE_SSH_PUBLIC_KEY_B64":               "c3NoLXJzYSBBQUFB",
	"AZURE_TENANT_ID":                        "22222222-2222-2222-2222-222222222222",
	"BUILD_PROVENANCE":                       "latchkey",
	"CALICO_VERSION":                         "v3.30.0",
	"CLUSTER_CLASS_NAME":                     "published",
	"CLUSTER_IDENTITY_NAME":                  "cluster-identity",
	"CLUSTER_NAME":                           "demo",
	"CONTROL_PLANE_MACHINE_COUNT":            "1",
	"JOB_NAME":                               "test",
	"KUBERNETES_VERSION":                     "v1.33.0",
	"TIMESTAMP":                              "none",
	"WORKER_MACHINE_COUNT":                   "1",
}

// required matches a placeholder with no default. "$${" is an escaped "${".
var required = regexp.MustCompile(`(?:^|[^$])\$\{(\w+)\}`)

// Read returns the templates as one YAML stream, with their placeholders
// filled as clusterctl fills them. Values win over the defaults, which name
// the Cluster "demo". A placeholder left without a value is an error.
func Read(values map[string]string, templates ...Template) ([]byte, error) {
	all := maps.Clone(defaults)
	maps.Copy(all, values)
	var documents [][]byte
	for _, template := range templates {
		text, err := template.fill(all)
		if err != nil {
			return nil, fmt.Errorf("%s/%s: %w", template.Module, template.Path, err)
		}
		documents = append(documents, []byte(strings.TrimPrefix(text, "---\n")))
	}
	return bytes.Join(documents, []byte("\n---\n")), nil
}

func (t Template) fill(values map[string]string) (string, error) {
	dir, err := programs.ModuleDir(t.Module)
	if err != nil {
		return "", err
	}
	text, err := os.ReadFile(filepath.Join(dir, t.Path))
	if err != nil {
		return "", err
	}
	for _, match := range required.FindAllSubmatch(text, -1) {
		if _, ok := values[string(match[1])]; !ok {
			return "", fmt.Errorf("no value for ${%s}", match[1])
		}
	}
	return envsubst.Eval(string(text), func(name string) string { return values[name] })
}
