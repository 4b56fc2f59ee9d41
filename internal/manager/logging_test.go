package manager

import (
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
)

func TestNoLoggerReachesTheLevelOfRequestBodies(t *testing.T) {
	var logged strings.Builder
	sink := funcr.New(func(_, line string) { logged.WriteString(line) }, funcr.Options{Verbosity: 10}).GetSink()
	logger := logr.New(cappedSink{sink}).WithName("client").WithValues("key", "value").WithCallDepth(1)
	logger.V(7).Info("a header")
	logger.V(4).V(4).Info("a body")
	if got := logged.String(); !strings.Contains(got, "a header") || strings.Contains(got, "a body") {
		t.Errorf("logged %s", got)
	}
}
