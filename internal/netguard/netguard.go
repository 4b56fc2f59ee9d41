// Package netguard makes the connections from the management cluster to addresses that tenants choose.
//
// Without it, the URL of a registry or of a cloud could point Latchkey at its own pod or at the cloud's
// metadata service.
package netguard

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"
)

// ErrLocalAddress is in the error of a connection that was not made because of where it led.
var ErrLocalAddress = errors.New("a loopback, link-local or metadata address, which Latchkey dials only with --allow-local-addresses")

// metadataAddresses are the clouds' host services that lie outside the link-local ranges.
var metadataAddresses = []netip.Addr{
	netip.MustParseAddr("168.63.129.16"),
	netip.MustParseAddr("100.100.100.200"),
	netip.MustParseAddr("fd00:ec2::254"),
}

const timeout = 10 * time.Second

// Dialer refuses local addresses. Its zero value is ready to use.
type Dialer struct {
	// AllowLocal turns the guard off.
	AllowLocal bool

	// Lookup and Dial replace the system's resolver and dialer. Dial is given only IP addresses that passed.
	Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
}

// DialContext resolves the name once and dials the addresses that it checked, so that a second
// answer from DNS cannot lead elsewhere.
func (d Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	addresses, err := d.resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	dial := d.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: timeout}).DialContext
	}
	err = fmt.Errorf("%s has no address", host)
	for _, a := range addresses {
		var conn net.Conn
		if conn, err = dial(ctx, network, net.JoinHostPort(a.String(), port)); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// Transport returns a transport for a few requests. It guards redirects too, and keeps no idle connection.
func (d Dialer) Transport(config *tls.Config) *http.Transport {
	return &http.Transport{
		DialContext:           d.DialContext,
		Proxy:                 d.proxy,
		TLSClientConfig:       config,
		TLSHandshakeTimeout:   timeout,
		ResponseHeaderTimeout: timeout,
		DisableKeepAlives:     true,
	}
}

// proxy checks the target itself, because with a proxy the dialer sees only the proxy's address.
// A name that only the proxy can resolve is let through.
func (d Dialer) proxy(req *http.Request) (*url.URL, error) {
	proxy, err := http.ProxyFromEnvironment(req)
	if proxy == nil {
		return nil, err
	}
	if _, err := d.resolve(req.Context(), req.URL.Hostname()); errors.Is(err, ErrLocalAddress) {
		return nil, err
	}
	return proxy, nil
}

func (d Dialer) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	literal, err := netip.ParseAddr(host)
	addresses := []netip.Addr{literal}
	if err != nil {
		lookup := d.Lookup
		if lookup == nil {
			lookup = net.DefaultResolver.LookupNetIP
		}
		if addresses, err = lookup(ctx, "ip", host); err != nil {
			return nil, err
		}
	}
	if !d.AllowLocal && slices.ContainsFunc(addresses, isLocal) {
		return nil, fmt.Errorf("%s is %w", host, ErrLocalAddress)
	}
	return addresses, nil
}

func isLocal(a netip.Addr) bool {
	a = a.Unmap().WithZone("")
	return !a.IsGlobalUnicast() || a.Is4() && a.As4()[0] == 0 || slices.Contains(metadataAddresses, a)
}
