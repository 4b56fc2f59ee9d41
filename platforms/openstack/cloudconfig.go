package openstack

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

const mask = "********"

// derivation is the inputs of one cluster's config, read and checked.
type derivation struct {
	*account
	settings *v1alpha1.CloudConfig
	plan     []plannedKey
	settled  bool
	// notes are what the user should know although nothing is refused.
	notes []string
}

func derive(ctx context.Context, c *topology.Cluster, reader client.Reader) (*derivation, error) {
	config := c.Variables.CloudConfig
	if err := checkVariable(config); err != nil {
		return nil, problem.New(v1alpha1.TopologyInvalidReason, "%v.", err)
	}
	status, err := readNetworks(c.Infrastructure)
	if err != nil {
		return nil, err
	}
	d := &derivation{settings: withDefaults(config, status), settled: status.settled(config)}
	if d.plan, err = planSecrets(config); err != nil {
		return nil, err
	}
	if d.account, err = findAccount(ctx, c, reader); err != nil {
		return nil, err
	}
	for _, note := range d.cloud.notes {
		d.notes = append(d.notes, fmt.Sprintf("The cloud %.64q in Secret %s %s", d.cloud.name, client.ObjectKeyFromObject(d.secret), note))
	}
	if config.NodeFile.Wanted() {
		if _, size := d.nodeFiles(); size > maxNodeFiles {
			return nil, problem.New(v1alpha1.TooLargeReason,
				"Secret %s: cloud.conf and the key %s would take %d bytes of a machine's user data, and the limit is %d. Keep only the authorities that the cloud uses, or set cloudConfig.nodeFile to None.",
				client.ObjectKeyFromObject(d.secret), caKey, size, maxNodeFiles)
		}
	}
	return d, nil
}

// CheckSources reports what keeps cloud.conf from being derived and can be fixed now. Until the
// OpenStackCluster exists its identityRef is not final, so only the variable's own source counts.
func (Platform) CheckSources(ctx context.Context, c *topology.Cluster, reader client.Reader) error {
	config := c.Variables.CloudConfig
	switch {
	case config == nil:
		return nil
	case created(c.Infrastructure):
		_, err := derive(ctx, c, reader)
		return err
	case config.Source == nil:
		return nil
	}
	secret, err := source.NewSet(reader, c.Namespace).Secret(ctx, config.Source.Namespace, config.Source.Name, sourceField)
	if err != nil {
		return err
	}
	_, err = readSecret(secret, string(config.Source.CloudName), string(config.Source.Region))
	return err
}

func created(infrastructure *topology.Object) bool {
	return infrastructure.Exists() && !strings.HasSuffix(infrastructure.Kind, "Template")
}

// CloudConfig implements platform.CloudConfigurer. CAPO provisions the network before any machine, so
// waiting for it never waits for a machine that needs the result.
func (Platform) CloudConfig(ctx context.Context, c *topology.Cluster, reader client.Reader) (*platform.CloudConfig, error) {
	if !created(c.Infrastructure) {
		return nil, problem.New(v1alpha1.WaitingForInfrastructureReason, "Waiting for the OpenStackCluster to be created.")
	}
	d, err := derive(ctx, c, reader)
	if err != nil {
		return nil, err
	}
	if !d.settled {
		return nil, problem.New(v1alpha1.WaitingForInfrastructureReason, "Waiting for %s to show its network.", c.Infrastructure)
	}

	if route := d.settings.Route; route != nil && route.RouterID == "" {
		d.notes = append(d.notes, fmt.Sprintf("%s has no router, so pod routes stay off until cloudConfig.route.routerID is set.", c.Infrastructure))
	}
	if d.settings.ApplicationCredential != nil {
		return &platform.CloudConfig{Minting: d.minting()}, nil
	}
	return d.config()
}

func (d *derivation) config() (*platform.CloudConfig, error) {
	result := &platform.CloudConfig{Login: d.Login(), Note: strings.Join(d.notes, " ")}
	// The files are there before anything asks for them, so that nodeFile can be added while the source is broken.
	if d.settings.ApplicationCredential != nil {
		result.NodeFiles = map[string][]byte{}
	} else if files, size := d.nodeFiles(); size <= maxNodeFiles {
		result.NodeFiles = files
	}
	return result, d.addSecrets(result)
}

// CloudConfigFile implements platform.CloudConfigurer.
func (Platform) CloudConfigFile(ctx context.Context, c *topology.Cluster, p *topology.Pool, reader client.Reader, masked bool) (file []byte, note string, err error) {
	d, err := derive(ctx, c, reader)
	if err != nil {
		return nil, "", err
	}
	if d.settings.ApplicationCredential != nil {
		d = d.with(platform.Credential{ID: "minted-later", Secret: "minted-later"})
	}
	for _, secret := range []*string{&d.cloud.password, &d.cloud.credentialSecret} {
		if masked && *secret != "" {
			*secret = mask
		}
	}
	caPath := cmp.Or(d.plan[0].caPath, path.Join(defaultMountPath, defaultCAKey))
	if p != nil && getsNodeFile(d.settings, p) {
		caPath = layoutOf(p).caPath
	}
	return d.cloudConf(caPath), strings.Join(d.notes, " "), nil
}
