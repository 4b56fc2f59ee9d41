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
func (n *Node) Route(address, server string) {
	n.t.Helper()
	if to, err := netip.ParseAddrPort(server); err != nil || !to.Addr().IsLoopback() {
		n.t.Fatalf("node %s: %q is not a loopback address and port", n.Name, server)
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = address, "443"
	}
	local := net.JoinHostPort(n.addressOf(host), port)
	var listener net.Listener
	n.must(n.inNetwork(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", local)
		return err
	}))
	n.t.Cleanup(func() { _ = listener.Close() })
	go acceptAll(listener, func(conn net.Conn) { relay(conn, server) })
}

// addressOf gives each name a loopback address of its own, so that many can use one port.
func (n *Node) addressOf(host string) string {
	n.t.Helper()
	if net.ParseIP(host) != nil {
		return host
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.addresses[host] == "" {
		n.addresses[host] = fmt.Sprintf("127.1.0.%d", len(n.addresses)+1)
		n.appendFile("/etc/hosts", fmt.Appendf(nil, "%s %s\n", n.addresses[host], host))
	}
	return n.addresses[host]
}

func (n *Node) appendFile(name string, content []byte) {
	n.t.Helper()
	file, err := n.root.OpenFile(inRoot(name), os.O_WRONLY|os.O_APPEND, 0)
	n.must(err)
	_, err = file.Write(content)
	n.must(err)
	n.must(file.Close())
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
func (n *Node) serveDNS() {
	n.t.Helper()
	var conn net.PacketConn
	n.must(n.inNetwork(func() (err error) {
		conn, err = new(net.ListenConfig).ListenPacket(context.Background(), "udp", nodeIP+":53")
		return err
	}))
	n.t.Cleanup(func() { _ = conn.Close() })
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
