package manager

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
)

// probes answers the kubelet. The manager's own server would stop with the manager, and the kubelet
// would then kill a replica that still answers hooks. Neither probe asks the API server.
type probes struct {
	hooksStarted     healthz.Checker
	started, leaving atomic.Bool
}

// ready stops dialling the hooks once they have answered. It has no client certificate, so where one
// is required each dial is a failed handshake.
func (p *probes) ready(r *http.Request) error {
	if p.leaving.Load() {
		return errors.New("this replica is stopping")
	}
	if !p.started.Load() {
		if err := p.hooksStarted(r); err != nil {
			return err
		}
		p.started.Store(true)
	}
	return nil
}

// serve answers until stop is called. As in Cluster API's managers, the address "0" means none.
func (p *probes) serve(ctx context.Context, addr string) (stop func(), err error) {
	if addr == "" || addr == "0" {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("serving the health probes (see --health-addr): %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("/healthz", healthz.CheckHandler{Checker: healthz.Ping})
	mux.Handle("/readyz", healthz.CheckHandler{Checker: p.ready})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 30 * time.Second}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			ctrl.Log.Error(err, "Failed to serve the health probes")
		}
	}()
	return func() { _ = server.Close() }, nil
}
