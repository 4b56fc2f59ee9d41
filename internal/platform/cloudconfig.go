package platform

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/netguard"
	"github.com/capi-latchkey/latchkey/topology"
)

// CloudConfigurer is a Platform that serves the variable cloudConfig. Call its methods only for a cluster
// that it hosts and that has the variable. A fault in the user's input is a problem.Problem.
type CloudConfigurer interface {
	// CloudConfig derives all that is to be delivered. It waits, with a Problem, for an infrastructure
	// cluster that does not show its network yet.
	CloudConfig(ctx context.Context, c *topology.Cluster, reader client.Reader) (*CloudConfig, error)

	// CloudConfigFile renders cloud.conf for a person to read, and waits for nothing. It is the file on the
	// pool's nodes if they get one, and else, or for a nil pool, the one in the workload cluster. The note is as in CloudConfig.
	CloudConfigFile(ctx context.Context, c *topology.Cluster, p *topology.Pool, reader client.Reader, masked bool) (file []byte, note string, err error)

	// NodeFileSizes returns the bytes of user data that the config takes in each pool whose nodes get it.
	NodeFileSizes(ctx context.Context, c *topology.Cluster, reader client.Reader) (map[*topology.Pool]int, error)
}

// CloudConfig is a cloud's config in each form in which it is delivered.
type CloudConfig struct {
	// Secrets go to the workload cluster. No two have the same name and namespace.
	Secrets []WorkloadSecret
	// NodeFiles are the keys of the Secret CloudSecretName to which templates may refer.
	NodeFiles map[string][]byte
	// Login is the credential within them, or nil if that cannot be tried.
	Login *Login
	// Minting, unless it is nil, stands in for all the other fields.
	Minting *Minting
	// Note is a sentence that the user should see although nothing is wrong, or "".
	Note string
}

// Put adds a key to a Secret of the workload cluster. Without content it adds the Secret alone.
func (c *CloudConfig) Put(secret client.ObjectKey, key string, content []byte) {
	at := slices.IndexFunc(c.Secrets, func(s WorkloadSecret) bool { return s.ObjectKey == secret })
	if at < 0 {
		at, c.Secrets = len(c.Secrets), append(c.Secrets, WorkloadSecret{ObjectKey: secret, Data: map[string][]byte{}})
	}
	if content != nil {
		c.Secrets[at].Data[key] = content
	}
}

// FieldsBeyond returns the names of a struct's fields that are set and are not among the known ones, each after the prefix.
func FieldsBeyond[T any](prefix string, value *T, known ...string) (names []string) {
	for field, set := range reflect.ValueOf(value).Elem().Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !set.IsZero() && !slices.Contains(known, name) {
			names = append(names, prefix+name)
		}
	}
	return names
}

// WorkloadSecret is the keys that Latchkey maintains in one Secret of the workload cluster.
type WorkloadSecret struct {
	client.ObjectKey
	Data map[string][]byte
}

// Login is a credential that can be tried before it is delivered.
type Login struct {
	// Digest changes whenever the cloud's answer could. It is not salted: never store or show it.
	Digest [32]byte
	// Try logs in once, and connects only through the dialer.
	Try func(ctx context.Context, dialer netguard.Dialer) Answer
	// Expiry asks when the credential ends, which is zero for never. It is nil for a kind of login that cannot say.
	Expiry func(ctx context.Context, dialer netguard.Dialer) (expires time.Time, ok bool)
	// Refusal tells the user about a refusal. It names the source and the fix.
	Refusal string
}

// Answer is what a server says to a login.
type Answer string

// The answers. They are stored, so their values stay.
const (
	Accepted Answer = "Accepted"
	Refused  Answer = "Refused"
	// Failing is a server error, which a cloud may give for an outage or for a bad login. It is never stored.
	Failing Answer = "Failing"
	// Unanswered is anything else short of a definite answer.
	Unanswered Answer = "Unanswered"
)

// CloudSecretName is the name of the derived Secret that holds a Cluster's last good cloud config.
// It is part of the -v1 patch.
func CloudSecretName(cluster string) string { return cluster + "-latchkey-cloud" }
