package netguard

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"
)

var errDialled = errors.New("the injected dialer was reached")

// No test here opens a socket: the injected dialer only says that it was reached.
func guarded(answers ...string) Dialer {
	return Dialer{
		Lookup: func(context.Context, string, string) ([]netip.Addr, error) {
			addresses := make([]netip.Addr, len(answers))
			for i, answer := range answers {
				addresses[i] = netip.MustParseAddr(answer)
			}
			return addresses, nil
		},
		Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errDialled },
	}
}

func TestOnlyRoutableAddressesAreDialled(t *testing.T) {
	for address, want := range map[string]error{
		"192.0.2.1": errDialled, "10.1.2.3": errDialled, "2001:db8::1": errDialled, "fd12::1": errDialled,

		"127.0.0.1": ErrLocalAddress, "127.8.9.1": ErrLocalAddress, "::1": ErrLocalAddress, "::ffff:127.0.0.1": ErrLocalAddress,
		"0.0.0.0": ErrLocalAddress, "0.1.2.3": ErrLocalAddress, "::": ErrLocalAddress, "224.0.0.1": ErrLocalAddress,
		"169.254.0.7": ErrLocalAddress, "::ffff:169.254.0.7": ErrLocalAddress, "fe80::1%eth0": ErrLocalAddress,
	} {
		for _, host := range []string{address, "name.example.com"} {
			if _, err := guarded(address).DialContext(t.Context(), "tcp", net.JoinHostPort(host, "443")); !errors.Is(err, want) {
				t.Errorf("%s as %s: got %v, want %v", address, host, err, want)
			}
		}
	}
}

func TestTheCloudsHostServicesCountAsLocal(t *testing.T) {
	for _, address := range metadataAddresses {
		if !isLocal(address) || !isLocal(netip.AddrFrom16(address.As16())) {
			t.Errorf("%s is not taken for local", address)
		}
	}
}

func TestOneLocalAnswerSpoilsAName(t *testing.T) {
	d := guarded("192.0.2.1", "127.0.0.1")
	if _, err := d.DialContext(t.Context(), "tcp", "name.example.com:443"); !errors.Is(err, ErrLocalAddress) {
		t.Errorf("got %v", err)
	}
	d.AllowLocal = true
	if _, err := d.DialContext(t.Context(), "tcp", "name.example.com:443"); !errors.Is(err, errDialled) {
		t.Errorf("with AllowLocal, got %v", err)
	}
}
