package sandbox

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestALinkCanBeCutHungAndRestored(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	link, err := startLink(server.Listener.Addr().String())
	must(t, err)
	defer link.Close()
	get := func(patience time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		return answers(ctx, server.Client(), "http://"+link.Addr())()
	}

	must(t, get(Patience))
	link.Cut()
	if err := get(Patience); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a cut link should fail at once, even with a connection open, and gave %v", err)
	}
	link.Hang()
	if err := get(200 * time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a hung link should never answer, and gave %v", err)
	}
	link.Restore()
	must(t, get(Patience))
}
