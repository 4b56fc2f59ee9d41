package manager

import (
	"context"
	"crypto/tls"
	"sync"
	"time"

	runtimecatalog "sigs.k8s.io/cluster-api/api/runtime/catalog"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/cluster-api/exp/runtime/server"
)

// hookServer is the SDK's server, made to outlive the manager by a few seconds. Calls keep arriving
// until the Service has taken the pod out, whether it stops on a signal or because it lost its Lease.
type hookServer struct {
	*server.Server
	delay   time.Duration
	release chan struct{}
	running sync.WaitGroup
}

func newHookServer(o webhookOptions, tlsOptions []func(*tls.Config)) (*hookServer, error) {
	catalog := runtimecatalog.New()
	if err := runtimehooksv1.AddToCatalog(catalog); err != nil {
		return nil, err
	}
	s, err := server.New(server.Options{
		Catalog: catalog, Host: o.host, Port: o.port, TLSOpts: tlsOptions,
		CertDir: o.certDir, CertName: o.certName, KeyName: o.keyName, ClientCAName: o.clientCA,
	})
	return &hookServer{Server: s, delay: o.shutdownDelay, release: make(chan struct{})}, err
}

// Start returns when the manager stops, and leaves the server running until drain.
func (s *hookServer) Start(ctx context.Context) error {
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	failed := make(chan error, 1)
	s.running.Go(func() {
		defer stop()
		failed <- s.Server.Start(serving)
	})
	go func() {
		<-s.release
		time.Sleep(s.delay)
		stop()
	}()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

// drain waits out the delay, and then for the calls in flight.
func (s *hookServer) drain() {
	close(s.release)
	s.running.Wait()
}
