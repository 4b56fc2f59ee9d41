package sandbox

import (
	"context"
	"io"
	"net"
	"sync"
)

type linkState int

const (
	linkUp linkState = iota
	linkCut
	linkHung
)

// Link is a TCP proxy in front of an API server, where a test can break the network.
type Link struct {
	listener net.Listener
	target   string

	mu       sync.Mutex
	state    linkState
	open     map[net.Conn]struct{}
	accepted int
}

func startLink(target string) (*Link, error) {
	listener, err := listen(0)
	if err != nil {
		return nil, err
	}
	l := &Link{listener: listener, target: target, open: map[net.Conn]struct{}{}}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go l.carry(conn)
		}
	}()
	return l, nil
}

// Addr returns the host and port on which the link listens.
func (l *Link) Addr() string { return l.listener.Addr().String() }

// Cut drops every connection, and each new one at once.
func (l *Link) Cut() { l.set(linkCut) }

// Hang drops every connection. New ones are accepted and never answered.
func (l *Link) Hang() { l.set(linkHung) }

// Restore undoes Cut and Hang.
func (l *Link) Restore() { l.set(linkUp) }

// Connections returns how many connections have been made so far.
func (l *Link) Connections() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.accepted
}

// Close ends the link.
func (l *Link) Close() {
	_ = l.listener.Close()
	l.Cut()
}

func (l *Link) set(state linkState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state == state {
		return
	}
	l.state = state
	for conn := range l.open {
		_ = conn.Close()
	}
}

func (l *Link) carry(conn net.Conn) {
	l.mu.Lock()
	state := l.state
	l.accepted++
	l.open[conn] = struct{}{}
	l.mu.Unlock()
	defer func() {
		_ = conn.Close()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.open, conn)
	}()

	switch state {
	case linkCut:
	case linkHung:
		_, _ = io.Copy(io.Discard, conn)
	case linkUp:
		server, err := new(net.Dialer).DialContext(context.Background(), "tcp", l.target)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(server, conn)
			_ = server.Close()
		}()
		_, _ = io.Copy(conn, server)
	}
}
