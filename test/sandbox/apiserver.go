package sandbox

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	azurev1 "sigs.k8s.io/cluster-api-provider-azure/api/v1beta1"
	openstackv1alpha1 "sigs.k8s.io/cluster-api-provider-openstack/api/v1alpha1"
	openstackv1 "sigs.k8s.io/cluster-api-provider-openstack/api/v1beta1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/test/programs"
)

var scheme = sync.OnceValue(func() *runtime.Scheme {
	s := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		clientgoscheme.AddToScheme, apiextensionsv1.AddToScheme,
		clusterv1.AddToScheme, runtimev1.AddToScheme, bootstrapv1.AddToScheme, controlplanev1.AddToScheme,
		azurev1.AddToScheme, openstackv1.AddToScheme, openstackv1alpha1.AddToScheme,
	)
	utilruntime.Must(builder.AddToScheme(s))
	return s
})

// APIServer is a real kube-apiserver with an etcd of its own.
type APIServer struct {
	// Client, Config and the file Kubeconfig are an administrator's. They bypass the Link, and have no cache.
	// The client knows the types of Kubernetes, Cluster API v1beta2, Azure and OpenStack.
	Client     client.WithWatch
	Config     *rest.Config
	Kubeconfig string

	// Link is how Latchkey reaches the server. Cluster API reaches a workload cluster through it too.
	Link *Link

	name, addr, dir string
	etcd            string
	ca              *authority
	family          *family

	mu        sync.Mutex
	processes []*process
	joins     sync.Once
	joinsErr  error
}

func (s *Sandbox) startAPIServer(ctx context.Context, name string, flags ...string) (*APIServer, error) {
	dir, err := os.MkdirTemp(s.family.dir, name+"-")
	if err != nil {
		return nil, err
	}
	port := freePort()
	a := &APIServer{name: name, addr: loopback(port), dir: dir, family: s.family}
	if a.ca, err = newAuthority(name); err != nil {
		return nil, err
	}
	if a.Link, err = startLink(a.addr); err != nil {
		return nil, err
	}
	s.onClose(a.Link.Close)
	if err := a.connect(); err != nil {
		return nil, err
	}
	if a.etcd, err = a.startEtcd(ctx); err != nil {
		return nil, err
	}
	return a, a.startServer(ctx, append(flags, "--etcd-servers="+a.etcd, "--secure-port="+strconv.Itoa(port)))
}

func (a *APIServer) connect() error {
	admin, err := a.KubeconfigFor(a.addr, "admin", "system:masters")
	if err != nil {
		return err
	}
	a.Kubeconfig = filepath.Join(a.dir, "kubeconfig")
	if err := os.WriteFile(a.Kubeconfig, admin, 0o600); err != nil {
		return err
	}
	if a.Config, err = clientcmd.RESTConfigFromKubeConfig(admin); err != nil {
		return err
	}
	a.Config.QPS = -1
	a.Config.WarningHandler = rest.NoWarnings{}
	a.Client, err = client.NewWithWatch(a.Config, client.Options{Scheme: scheme()})
	return err
}

func (a *APIServer) run(program string, env []string, args ...string) (*process, error) {
	path, err := programs.Find(program)
	if err != nil {
		return nil, err
	}
	p, err := a.family.start(a.name+"-"+program, path, env, args...)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.processes = append(a.processes, p)
	return p, nil
}

func (a *APIServer) startEtcd(ctx context.Context) (string, error) {
	url := "http://" + loopback(freePort())
	etcd, err := a.run("etcd", nil, "--data-dir="+filepath.Join(a.dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+url, "--advertise-client-urls="+url, "--listen-peer-urls=http://127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return url, etcd.await(ctx, answers(ctx, http.DefaultClient, url+"/health"))
}

func (a *APIServer) startServer(ctx context.Context, flags []string) error {
	if err := a.ca.writeServing(a.dir); err != nil {
		return err
	}
	key := filepath.Join(a.dir, "tls.key")
	server, err := a.run("kube-apiserver", thrifty, append(flags,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--tls-cert-file="+filepath.Join(a.dir, "tls.crt"), "--tls-private-key-file="+key,
		"--client-ca-file="+filepath.Join(a.dir, "ca.crt"), "--authorization-mode=Node,RBAC", "--enable-bootstrap-token-auth",
		"--service-account-issuer=https://"+a.addr, "--service-account-key-file="+key, "--service-account-signing-key-file="+key,
		"--service-cluster-ip-range=10.96.0.0/24", "--allow-privileged", "--enable-priority-and-fairness=false",
		// Streaming lists need a newer etcd than some package sources have.
		"--feature-gates=WatchList=false",
	)...)
	if err != nil {
		return err
	}
	httpClient, err := rest.HTTPClientFor(a.Config)
	if err != nil {
		return err
	}
	return server.await(ctx, answers(ctx, httpClient, a.Config.Host+"/readyz"))
}

// Addr returns the host and port on which the server listens. Its certificate is for 127.0.0.1 and localhost.
func (a *APIServer) Addr() string { return a.addr }

// EtcdMetrics returns the metrics of the server's etcd, in Prometheus's text format.
func (a *APIServer) EtcdMetrics(ctx context.Context) (string, error) {
	text, err := fetch(ctx, http.DefaultClient, a.etcd+"/metrics")
	return string(text), err
}

// KubeconfigFor returns a kubeconfig that reaches the server at addr and logs in as that user.
// A kubelet is the user "system:node:NAME" in the group "system:nodes".
func (a *APIServer) KubeconfigFor(addr, user string, groups ...string) ([]byte, error) {
	pair, err := a.ca.issue(user, groups...)
	if err != nil {
		return nil, err
	}
	return a.kubeconfig(addr, &clientcmdapi.AuthInfo{ClientCertificateData: pair.cert, ClientKeyData: pair.key})
}

func (a *APIServer) kubeconfig(addr string, user *clientcmdapi.AuthInfo) ([]byte, error) {
	const name = "sandbox"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + addr, CertificateAuthorityData: a.ca.cert}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}

// NewLink starts a further link to the server, which the caller closes. With one for each Cluster,
// some of the Clusters that share a workload server can hang while the others do not.
func (a *APIServer) NewLink() (*Link, error) { return startLink(a.addr) }

// StartControllers runs the real kube-controller-manager with only those controllers, such as
// "garbagecollector", "namespace" or "daemonset". A sandbox has none of its own accord.
func (a *APIServer) StartControllers(controllers ...string) error {
	if err := writeFiles(a.dir, map[string][]byte{"ca.key": a.ca.key}); err != nil {
		return err
	}
	_, err := a.run("kube-controller-manager", thrifty, "--kubeconfig="+a.Kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--cluster-signing-cert-file="+filepath.Join(a.dir, "ca.crt"), "--cluster-signing-key-file="+filepath.Join(a.dir, "ca.key"),
		"--root-ca-file="+filepath.Join(a.dir, "ca.crt"), "--controllers="+strings.Join(controllers, ","))
	if err != nil {
		return fmt.Errorf("starting %v: %w", controllers, err)
	}
	return nil
}

func (a *APIServer) close() {
	a.Link.Close()
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.processes {
		p.kill()
	}
	_ = os.RemoveAll(a.dir)
}
