package realnode

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
)

// Route lets the node reach a loopback server of the test under an address of the test's choice, such
// as "registry.example.com" (port 443), "registry.example.com:5000" or "127.0.0.1:6443". Other ports
// of that host refuse connections, and other names do not resolve.
func (m *machine) Route(address, server string) {
	m.t.Helper()
	if to, err := netip.ParseAddrPort(server); err != nil || !to.Addr().IsLoopback() {
		m.t.Fatalf("node %s: %q is not a loopback address and port", m.Name, server)
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = address, "443"
	}
	local := net.JoinHostPort(m.addressOf(host), port)
	var listener net.Listener
	m.must(m.inNetwork(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", local)
		return err
	}))
	m.t.Cleanup(func() { _ = listener.Close() })
	go acceptAll(listener, func(conn net.Conn) { relay(conn, server) })
}

// addressOf gives each name a loopback address of its own, so that many can use one port.
func (m *machine) addressOf(host string) string {
	m.t.Helper()
	if net.ParseIP(host) != nil {
		return host
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.addresses[host] == "" {
		m.addresses[host] = fmt.Sprintf("127.1.0.%d", len(m.addresses)+1)
		m.appendFile("/etc/hosts", fmt.Appendf(nil, "%s %s\n", m.addresses[host], host))
	}
	return m.addresses[host]
}

func (m *machine) appendFile(name string, content []byte) {
	m.t.Helper()
	file, err := m.root.OpenFile(inRoot(name), os.O_WRONLY|os.O_APPEND, 0)
	m.must(err)
	_, err = file.Write(content)
	m.must(err)
	m.must(file.Close())
}

// acceptAll serves each connection and closes it, until the listener is closed.
func acceptAll(listener net.Listener, serve func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer func() { _ = conn.Close() }()
			serve(conn)
		}()
	}
}

func relay(client net.Conn, server string) {
	upstream, err := new(net.Dialer).DialContext(context.Background(), "tcp", server)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(upstream, client)
		_ = upstream.Close()
	}()
	_, _ = io.Copy(client, upstream)
}

// serveDNS answers every question with "no such name", as a resolver on a closed network does.
func (m *machine) serveDNS() {
	m.t.Helper()
	var conn net.PacketConn
	m.must(m.inNetwork(func() (err error) {
		conn, err = new(net.ListenConfig).ListenPacket(context.Background(), "udp", nodeIP+":53")
		return err
	}))
	m.t.Cleanup(func() { _ = conn.Close() })
	go func() {
		const isResponse, recursionAvailable, nameError = 0x80, 0x80, 3
		message := make([]byte, 1500)
		for {
			size, from, err := conn.ReadFrom(message)
			if err != nil {
				return
			}
			message[2] |= isResponse
			message[3] = recursionAvailable | nameError
			_, _ = conn.WriteTo(message[:size], from)
		}
	}()
}
