package openstack

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
)

type fileKind int

const (
	confFile fileKind = iota
	caFile
	cloudsFile
	// manilaKeys stands for several keys, under the name manilaPrefix.
	manilaKeys
)

const (
	defaultMountPath = "/etc/config"
	defaultCAKey     = "ca.crt"
	manilaPrefix     = "os-"
)

// plannedKey says what one key of a workload Secret will hold.
type plannedKey struct {
	secret client.ObjectKey
	key    string

	kind              fileKind
	caPath, cloudName string
}

// planSecrets lists the keys to write, the first entry's cloud.conf first. Several entries may share a Secret.
func planSecrets(config *v1alpha1.CloudConfig) ([]plannedKey, error) {
	entries := config.Secrets
	if len(entries) == 0 {
		entries = []v1alpha1.CloudConfigSecret{{}}
	}
	var plan []plannedKey
	for i := range entries {
		if idle := platform.FieldsBeyond("", &entries[i], "namespace", "name", "format"); entries[i].Format == v1alpha1.ManilaFormat && len(idle) > 0 {
			return nil, fmt.Errorf("cloudConfig.secrets[%d].%s does not apply to the format Manila, whose keys are fixed. Remove it", i, idle[0])
		}
		for _, next := range keysOf(&entries[i]) {
			at := slices.IndexFunc(plan, func(p plannedKey) bool { return p.secret == next.secret && p.key == next.key })
			if at < 0 {
				plan = append(plan, next)
			} else if plan[at] != next {
				return nil, fmt.Errorf("cloudConfig.secrets[%d] gives the key %s of Secret %s a second content. Choose another key or another Secret", i, next.key, next.secret)
			}
		}
	}
	return plan, nil
}

func keysOf(entry *v1alpha1.CloudConfigSecret) []plannedKey {
	secret := client.ObjectKey{Namespace: cmp.Or(entry.Namespace, "kube-system"), Name: cmp.Or(entry.Name, "cloud-config")}
	if entry.Format == v1alpha1.ManilaFormat {
		secret.Name = cmp.Or(entry.Name, "csi-manila-secrets")
		return []plannedKey{{secret: secret, key: manilaPrefix, kind: manilaKeys}}
	}
	ca := string(cmp.Or(entry.CAKey, defaultCAKey))
	caPath := path.Join(cmp.Or(entry.MountPath, defaultMountPath), ca)
	keys := []plannedKey{
		{secret: secret, key: string(cmp.Or(entry.Key, "cloud.conf")), kind: confFile, caPath: caPath},
		{secret: secret, key: ca, kind: caFile},
	}
	if entry.CloudsYAML != nil {
		keys = append(keys,
			plannedKey{secret: secret, key: "clouds.conf", kind: confFile, caPath: caPath},
			plannedKey{secret: secret, key: cloudsKey, kind: cloudsFile, caPath: caPath, cloudName: string(entry.CloudsYAML.CloudName)})
	}
	return keys
}

func (d *derivation) addSecrets(config *platform.CloudConfig) error {
	for _, planned := range d.plan {
		if planned.kind == manilaKeys {
			for key, value := range d.cloud.manilaKeys() {
				config.Put(planned.secret, key, []byte(value))
			}
			continue
		}
		content, err := d.content(&planned)
		if err != nil {
			return err
		}
		config.Put(planned.secret, planned.key, content)
	}
	return nil
}

func (d *derivation) content(planned *plannedKey) ([]byte, error) {
	switch planned.kind {
	case caFile:
		return d.cloud.ca, nil
	case cloudsFile:
		return d.cloud.cloudsYAML(cmp.Or(planned.cloudName, d.cloud.name), planned.caPath)
	default:
		return d.cloudConf(planned.caPath), nil
	}
}
