package node_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
)

// site is a Cluster and the network that its machines are on. The simulator leaves to the test each
// Linux worker that has the real kubelet's version.
type site struct {
	*sandbox.Cluster
	sandbox *sandbox.Sandbox
	version string
	// publicCA stands for the authorities that a node's operating system trusts.
	publicCA *testregistry.CA
	// routes maps an address that nodes use to a server of the test.
	routes map[string]string

	mu    sync.Mutex
	taken map[string]bool
}

// newSite gives the Cluster a workload cluster of its own, as it needs if Latchkey is to act on its Nodes.
func newSite(t *testing.T) *site {
	t.Helper()
	realnode.Require(t)
	return newSiteOn(t, sandboxtest.Shared(t), sandboxtest.NewCluster)
}

// newSharedSite is the cheaper choice for a test that only needs an API server for its pods.
func newSharedSite(t *testing.T) *site {
	t.Helper()
	realnode.Require(t)
	return newSiteOn(t, sandboxtest.Shared(t), sandboxtest.NewLightCluster)
}

func newSiteOn(t *testing.T, on *sandbox.Sandbox, newCluster func(testing.TB, *sandbox.Sandbox, string) *sandbox.Cluster) *site {
	t.Helper()
	s := &site{sandbox: on, version: realnode.KubeletVersion(t), routes: map[string]string{}, taken: map[string]bool{}}
	s.publicCA = s.sandbox.Registry.CA()
	s.Cluster = newCluster(t, s.sandbox, "real")
	// This is the Cluster's control plane endpoint, at which nodes join and updaters report.
	s.routes[s.Workload.Link.Addr()] = s.Workload.Link.Addr()
	s.Workload.OnBoot(func(n *sandbox.Node) {
		if n.Cluster == s.Key() && n.Pool != sandbox.ControlPlane && n.OS == topology.Linux && n.Version == s.version {
			n.LeaveAlone()
		}
	})
	return s
}

func (s *site) create(t *testing.T, spec sandbox.Spec) {
	t.Helper()
	spec.Version = cmp.Or(spec.Version, s.version)
	must(t, s.Create(t.Context(), spec))
}

// addRegistry starts a registry that later nodes reach under that host, and that holds the images.
// Its certificate is a public one unless the options name a CA.
func (s *site) addRegistry(t *testing.T, host string, opts testregistry.Options, images ...string) *testregistry.Registry {
	t.Helper()
	name, _, err := net.SplitHostPort(host)
	if err != nil {
		name = host
	}
	opts.Names = append(opts.Names, name)
	if opts.CA == nil {
		opts.CA = s.publicCA
	}
	r, err := testregistry.Start(opts)
	must(t, err)
	t.Cleanup(r.Close)
	for _, image := range images {
		must(t, r.Push(image))
	}
	s.routes[host] = r.Addr()
	return r
}

// nextMachine waits for a machine of the pool that no earlier call has returned.
func (s *site) nextMachine(t *testing.T, pool string) *sandbox.Node {
	t.Helper()
	var next *sandbox.Node
	must(t, sandbox.Wait(t.Context(), "a new machine in pool "+pool, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, n := range s.Nodes(pool) {
			if n.Version == s.version && !s.taken[n.Name] {
				next, s.taken[n.Name] = n, true
				return nil
			}
		}
		_, err := s.HasCondition(t.Context(), clusterv1.ClusterTopologyReconciledCondition, metav1.ConditionTrue)
		return errors.Join(errors.New("there is none"), err)
	}))
	return next
}

// powerOn starts a node on the site's network.
func (s *site) powerOn(t *testing.T, image realnode.Options) *realnode.Node {
	t.Helper()
	must(t, s.Workload.AcceptJoins(t.Context()))
	image.TrustedCAs, image.Routes = s.publicCA.PEM(), s.routes
	return realnode.Start(t, image)
}

// bootCopy starts a node from a machine's bootstrap data. Cluster API does not know the node, so one
// machine's data can be tried on many images.
func (s *site) bootCopy(t *testing.T, machine *sandbox.Node, image realnode.Options) *realnode.Node {
	t.Helper()
	image.UserData = machine.BootstrapData
	n := s.powerOn(t, image)
	n.WaitReady(s.Workload.Config)
	return n
}

// boot starts the node that Cluster API is waiting for. The flag stands in for a cloud controller.
func (s *site) boot(t *testing.T, machine *sandbox.Node, image realnode.Options) *realnode.Node {
	t.Helper()
	image.Name, image.KubeletFlags = machine.Name, []string{"--provider-id=" + machine.ProviderID}
	return s.bootCopy(t, machine, image)
}

// bootPlain starts a node that joins with nothing of Cluster API's or Latchkey's.
func (s *site) bootPlain(t *testing.T, image realnode.Options) *realnode.Node {
	t.Helper()
	data, err := s.Workload.JoinData(t.Context())
	must(t, err)
	return s.bootCopy(t, &sandbox.Node{NodeSpec: sandbox.NodeSpec{BootstrapData: data}}, image)
}

type login struct {
	Username      string `json:"username,omitempty"`
	Password      string `json:"password,omitempty"`
	IdentityToken string `json:"identitytoken,omitempty"`
}

// grant gives the user a new password at the registry. It has characters that each layer could misread.
func grant(r *testregistry.Registry, user string) login {
	l := login{Username: user, Password: sandbox.Marker(user) + `:'"\$%{{é}}`}
	r.AddLogin(l.Username, l.Password)
	return l
}

func dockerConfig(t *testing.T, logins map[string]login) string {
	t.Helper()
	config, err := json.Marshal(map[string]map[string]login{"auths": logins})
	must(t, err)
	return string(config)
}

func (s *site) putLogins(t *testing.T, logins map[string]login) {
	t.Helper()
	must(t, s.PutSecret(t.Context(), "pull-secret", map[string]string{".dockerconfigjson": dockerConfig(t, logins)}))
}

func wantPull(t *testing.T, n *realnode.Node, image string) {
	t.Helper()
	if err := n.Pull(image); err != nil {
		t.Errorf("%s does not pull %s: %v", n.Name, image, err)
	}
}

func wantNoPull(t *testing.T, n *realnode.Node, image, cause string) {
	t.Helper()
	if err := n.Pull(image); err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("%s pulling %s: got %v, want a failure with %q", n.Name, image, err, cause)
	}
}
