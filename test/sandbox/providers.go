package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/published"
)

const (
	capiModule          = "sigs.k8s.io/cluster-api"
	infrastructureGroup = "infrastructure.cluster.x-k8s.io"
)

// provider is an upstream component, installed from its Go module.
type provider struct {
	// name is the provider's name to clusterctl.
	name string
	// module and config locate its kustomize folder.
	module, config string
	// contracts are the versions that its CRDs serve as contracts. Kustomize would add these labels.
	contracts []string
	program   string
	flags     []string
	// port is where its webhooks are served. It is 0 if its program does not run.
	port int
}

// CAPIVersion returns the older release of Cluster API that SANDBOX_CAPI chooses, or "" for the one in go.mod.
// "make test-versions" builds the managers of such a release.
func CAPIVersion() string { return os.Getenv("SANDBOX_CAPI") }

// capiProgram returns the name that one of Cluster API's managers has at the chosen release.
func capiProgram(manager string) string {
	return strings.TrimSuffix("capi-"+manager+"-"+CAPIVersion(), "-")
}

func (s *Sandbox) providers() []provider {
	module, coreConfig := capiModule, "core/config"
	if version := CAPIVersion(); version != "" {
		module, coreConfig = capiModule+"@"+version, "config"
	}
	capi := func(gates string, flags ...string) []string {
		return append(flags, "--feature-gates="+gates, "--health-addr=0", "--diagnostics-address=0", "--insecure-diagnostics",
			"--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields")
	}
	gates := cmp.Or(s.options.CAPIGates, "ClusterTopology=true,RuntimeSDK=true")
	old, both := []string{"v1beta1"}, []string{"v1beta1", "v1beta2"}
	providers := []provider{
		{
			name: "cluster-api", module: module, config: coreConfig, program: capiProgram("core"),
			// The preflight checks wait 15 seconds at a time for a control plane that is ready in one.
			flags: capi(gates+",MachinePool=true,MachineSetPreflightChecks=false",
				// On a busy machine, fifty workers each make one another's requests time out, and then repeat them.
				"--clustertopology-concurrency=3", "--cluster-concurrency=3", "--machinedeployment-concurrency=3",
				"--machineset-concurrency=3", "--machine-concurrency=6"),
		},
		{
			name: "bootstrap-kubeadm", module: module, config: "bootstrap/kubeadm/config", contracts: both,
			program: capiProgram("kubeadm-bootstrap"), flags: capi("MachinePool=true,KubeadmBootstrapFormatIgnition=true"),
		},
		{
			name: "control-plane-kubeadm", module: module, config: "controlplane/kubeadm/config", contracts: both,
			// It would look for etcd on the machines, so it serves its webhooks and reconciles nothing.
			program: capiProgram("kubeadm-control-plane"),
			flags:   capi(gates+",KubeadmBootstrapFormatIgnition=true", "--watch-filter=nothing", "--namespace=kube-public"),
		},
		{name: "infrastructure-azure", module: published.CAPZ, config: "config", contracts: old},
		{name: "infrastructure-openstack", module: published.CAPO, config: "config", contracts: old},
	}
	if _, err := programs.Find("capo-webhooks"); err == nil {
		providers[len(providers)-1].program = "capo-webhooks"
	}
	for i := range providers {
		if providers[i].program != "" && !s.options.NoCAPI {
			providers[i].port = freePort()
		}
	}
	return providers
}

func (s *Sandbox) installProviders(ctx context.Context, providers []provider) error {
	crds := machinePoolCRDs()
	var webhooks []*unstructured.Unstructured
	for _, p := range providers {
		dir, err := programs.ModuleDir(p.module)
		if err != nil {
			return err
		}
		dir = filepath.Join(dir, p.config)
		own, err := p.readCRDs(dir, s.servingCA.cert)
		if err != nil {
			return err
		}
		for _, crd := range own {
			for i := range crd.Spec.Versions {
				version := &crd.Spec.Versions[i]
				version.Served = version.Storage || version.Served && s.options.OldAPIs
			}
		}
		crds = append(crds, own...)
		if p.port != 0 {
			own, err := p.readWebhooks(dir, s.servingCA.cert)
			if err != nil {
				return err
			}
			webhooks = append(webhooks, own...)
		}
	}
	if err := s.Management.InstallCRDs(ctx, crds...); err != nil {
		return err
	}
	return s.Management.ApplyObjects(ctx, "", webhooks...)
}

// InstallCRDs creates CRDs and waits until they are served.
func (a *APIServer) InstallCRDs(ctx context.Context, crds ...*apiextensionsv1.CustomResourceDefinition) error {
	for _, crd := range crds {
		if err := a.Client.Create(ctx, crd.DeepCopy()); err != nil {
			return fmt.Errorf("creating the CRD %s: %w", crd.Name, err)
		}
	}
	for _, crd := range crds {
		err := Wait(ctx, "the CRD "+crd.Name, func() error {
			_, err := a.Client.RESTMapper().RESTMapping(schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}, storageVersion(crd))
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func storageVersion(crd *apiextensionsv1.CustomResourceDefinition) string {
	for _, version := range crd.Spec.Versions {
		if version.Storage {
			return version.Name
		}
	}
	return ""
}

func (p provider) readCRDs(dir string, ca []byte) ([]*apiextensionsv1.CustomResourceDefinition, error) {
	objects, err := decodeFiles(filepath.Join(dir, "crd", "bases", "*.yaml"))
	if err != nil {
		return nil, err
	}
	crds := make([]*apiextensionsv1.CustomResourceDefinition, len(objects))
	for i, o := range objects {
		dropDescriptions(o.Object)
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, crd); err != nil {
			return nil, fmt.Errorf("%s: %w", o.GetName(), err)
		}
		p.label(crd)
		if (p.module == capiModule || strings.HasPrefix(p.module, capiModule+"@")) && p.port != 0 {
			crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{
				Strategy: apiextensionsv1.WebhookConverter,
				Webhook: &apiextensionsv1.WebhookConversion{
					ConversionReviewVersions: []string{"v1"},
					ClientConfig:             &apiextensionsv1.WebhookClientConfig{URL: ptr.To("https://" + loopback(p.port) + "/convert"), CABundle: ca},
				},
			}
		}
		crds[i] = crd
	}
	return crds, nil
}

func (p provider) label(crd *apiextensionsv1.CustomResourceDefinition) {
	metav1.SetMetaDataLabel(&crd.ObjectMeta, "clusterctl.cluster.x-k8s.io", "")
	metav1.SetMetaDataLabel(&crd.ObjectMeta, clusterv1.ProviderNameLabel, p.name)
	for _, contract := range p.contracts {
		version := contract
		if len(p.contracts) == 1 {
			version = storageVersion(crd)
		}
		metav1.SetMetaDataLabel(&crd.ObjectMeta, clusterv1.GroupVersion.Group+"/"+contract, version)
	}
}

// dropDescriptions removes the prose from a schema. It is most of a CRD's bytes, and validates nothing.
func dropDescriptions(value any) {
	switch value := value.(type) {
	case map[string]any:
		if _, prose := value["description"].(string); prose {
			delete(value, "description")
		}
		for _, child := range value {
			dropDescriptions(child)
		}
	case []any:
		for _, child := range value {
			dropDescriptions(child)
		}
	}
}

func (p provider) readWebhooks(dir string, ca []byte) ([]*unstructured.Unstructured, error) {
	configurations, err := decodeFiles(filepath.Join(dir, "webhook", "manifests.yaml"))
	for _, configuration := range configurations {
		configuration.SetName(p.name)
		webhooks, _ := configuration.Object["webhooks"].([]any)
		for _, item := range webhooks {
			webhook, _ := item.(map[string]any)
			path, _, _ := unstructured.NestedString(webhook, "clientConfig", "service", "path")
			webhook["clientConfig"] = map[string]any{"url": "https://" + loopback(p.port) + path, "caBundle": encode64(ca)}
			webhook["timeoutSeconds"] = int64(30)
		}
	}
	return configurations, err
}

func (s *Sandbox) startManager(ctx context.Context, p provider) error {
	path, err := programs.Find(p.program)
	if err != nil {
		return err
	}
	manager, err := s.family.start(p.program, path, slices.Concat(thrifty, s.options.CAPIEnv), append(p.flags,
		"--kubeconfig="+s.Management.Kubeconfig, "--webhook-port="+strconv.Itoa(p.port), "--webhook-cert-dir="+s.servingDir)...)
	if err != nil {
		return err
	}
	return manager.await(ctx, shakesHands(ctx, s.servingCA.clientConfig(), loopback(p.port)))
}

// machinePoolCRDs define a machine pool whose nodes boot from bootstrap data. Neither cloud has a
// template for one, so without it no class could show what Latchkey does for MachinePools.
func machinePoolCRDs() []*apiextensionsv1.CustomResourceDefinition {
	var crds []*apiextensionsv1.CustomResourceDefinition
	for _, kind := range []string{"SandboxMachinePool", "SandboxMachinePoolTemplate"} {
		plural := strings.ToLower(kind) + "s"
		crd := &apiextensionsv1.CustomResourceDefinition{
			ObjectMeta: metav1.ObjectMeta{Name: plural + "." + infrastructureGroup},
			Spec: apiextensionsv1.CustomResourceDefinitionSpec{
				Group: infrastructureGroup,
				Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
				Scope: apiextensionsv1.NamespaceScoped,
				Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
					Name: "v1beta1", Served: true, Storage: true,
					Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
					Schema: &apiextensionsv1.CustomResourceValidation{
						OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: ptr.To(true)},
					},
				}},
			},
		}
		provider{name: "infrastructure-sandbox", contracts: []string{"v1beta1"}}.label(crd)
		crds = append(crds, crd)
	}
	return crds
}
