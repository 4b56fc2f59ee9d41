package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// CAPZ writes a Secret with this ending for each machine template.
const (
	capzSuffix = "-azure-json"
	capzKey    = "control-plane-azure.json"
)

// controllerConfig is the cloud controller's config, with each value as it was written.
type controllerConfig map[string]json.RawMessage

// checkCloudConfig refuses what only OpenStack has.
func checkCloudConfig(c *topology.Cluster) error {
	config := c.Variables.CloudConfig
	if isAKS(c) {
		return errors.New("cloudConfig cannot reach this cluster's cloud controller, because AKS runs it. Remove the variable")
	}
	foreign := platform.FieldsBeyond("", config, "enabled", "secrets", "takeOver", "restartWorkloads", "azure")
	for i := range config.Secrets {
		foreign = append(foreign, platform.FieldsBeyond(fmt.Sprintf("secrets[%d].", i), &config.Secrets[i], "namespace", "name", "key")...)
	}
	if len(foreign) > 0 {
		return fmt.Errorf("cloudConfig.%s works only on OpenStack, but the infrastructure of Cluster %s/%s is %s. Remove the field", foreign[0], c.Namespace, c.Name, c.Infrastructure.Kind)
	}
	return nil
}

// CloudConfig implements platform.CloudConfigurer. It has no login to try: Latchkey makes no call to Azure.
func (Platform) CloudConfig(ctx context.Context, c *topology.Cluster, reader client.Reader) (*platform.CloudConfig, error) {
	config, err := readCAPZConfig(ctx, c, reader)
	if err != nil {
		return nil, err
	}
	content, err := config.with(c.Variables.CloudConfig.Azure)
	if err != nil {
		return nil, err
	}
	result, entries := &platform.CloudConfig{}, c.Variables.CloudConfig.Secrets
	if len(entries) == 0 {
		entries = []v1alpha1.CloudConfigSecret{{}}
	}
	for i := range entries {
		secret := client.ObjectKey{Namespace: cmp.Or(entries[i].Namespace, "kube-system"), Name: cmp.Or(entries[i].Name, "azure-cloud-provider")}
		result.Put(secret, string(cmp.Or(entries[i].Key, "cloud-config")), content)
	}
	return result, nil
}

// CloudConfigFile implements platform.CloudConfigurer. Without CAPZ's Secret it shows the keys that Latchkey adds.
func (Platform) CloudConfigFile(ctx context.Context, c *topology.Cluster, _ *topology.Pool, reader client.Reader, masked bool) (file []byte, note string, err error) {
	config, err := readCAPZConfig(ctx, c, reader)
	if p := problem.As(err); p != nil && p.Reason == v1alpha1.WaitingForInfrastructureReason {
		config, note = controllerConfig{}, "CAPZ's Secret is not in the input, so these are only the keys that are laid over its azure.json."
	} else if err != nil {
		return nil, "", err
	}
	for key := range config {
		if name := strings.ToLower(key); masked && (strings.Contains(name, "secret") || strings.Contains(name, "password")) {
			config[key] = json.RawMessage(`"` + node.Mask + `"`)
		}
	}
	file, err = config.with(c.Variables.CloudConfig.Azure)
	return file, note, err
}

// NodeFileSizes implements platform.CloudConfigurer. CAPZ gives nodes their own file.
func (Platform) NodeFileSizes(context.Context, *topology.Cluster, client.Reader) (map[*topology.Pool]int, error) {
	return map[*topology.Pool]int{}, nil
}

func readCAPZConfig(ctx context.Context, c *topology.Cluster, reader client.Reader) (controllerConfig, error) {
	if err := checkCloudConfig(c); err != nil {
		return nil, problem.New(v1alpha1.TopologyInvalidReason, "%v.", err)
	}
	if !c.ControlPlane.Exists() {
		return nil, problem.New(v1alpha1.WaitingForInfrastructureReason, "Waiting for the control plane to be created.")
	}
	machines := c.ControlPlane.Get("machineTemplate")
	template := cmp.Or(machines.Get("spec", "infrastructureRef", "name").String(), machines.Get("infrastructureRef", "name").String())
	if template == "" {
		return nil, problem.New(v1alpha1.TopologyInvalidReason, "%s has no machine template, so CAPZ writes no azure.json for it. Remove the variable cloudConfig.", c.ControlPlane)
	}
	secret, err := source.NewSet(reader, c.Namespace).Secret(ctx, "", template+capzSuffix, "the control plane")
	if problem.As(err) != nil {
		return nil, problem.New(v1alpha1.WaitingForInfrastructureReason, "Waiting for CAPZ to write Secret %s/%s%s. If this lasts, read CAPZ's log.", c.Namespace, template, capzSuffix)
	} else if err != nil {
		return nil, err
	}
	var config controllerConfig
	var needed struct{ SubscriptionID, ResourceGroup string }
	// The errors of encoding/json quote their input.
	if text := secret.Data[capzKey]; json.Unmarshal(text, &config) != nil || json.Unmarshal(text, &needed) != nil || needed.SubscriptionID == "" || needed.ResourceGroup == "" {
		return nil, problem.New(v1alpha1.SourceInvalidReason,
			"Secret %s/%s, key %s: it is not a JSON object with a subscriptionId and a resourceGroup. Correct it, or delete the Secret so that CAPZ writes it again.",
			secret.Namespace, secret.Name, capzKey)
	}
	return config, nil
}

// with encodes the config with the variable's keys laid over it.
func (config controllerConfig) with(keys *v1alpha1.AzureCloudConfig) ([]byte, error) {
	var own controllerConfig
	encoded, err := json.Marshal(keys)
	if err := cmp.Or(err, json.Unmarshal(encoded, &own)); err != nil {
		return nil, fmt.Errorf("encoding cloudConfig.azure: %w", err)
	}
	for key, value := range own {
		// The cloud controller ignores the case of a key.
		maps.DeleteFunc(config, func(other string, _ json.RawMessage) bool { return strings.EqualFold(key, other) })
		config[key] = value
	}
	content, err := json.MarshalIndent(config, "", "  ")
	return append(content, '\n'), err
}
