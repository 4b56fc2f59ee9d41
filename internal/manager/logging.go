package manager

import (
	"github.com/go-logr/logr"
	logsv1 "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // for --logging-format=json
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
)

// maxVerbosity is the last level at which client-go logs no request or response body, and so no Secret.
const maxVerbosity = 7

func setUpLogging(config *logsv1.LoggingConfiguration) error {
	if err := logsv1.ValidateAndApply(config, nil); err != nil {
		return err
	}
	// The cap is in the sink, because the diagnostics endpoint can raise the level later.
	logger := logr.New(cappedSink{klog.Background().WithCallDepth(1).GetSink()})
	klog.SetLoggerWithOptions(logger, klog.ContextualLogger(true))
	ctrl.SetLogger(logger)
	return nil
}

type cappedSink struct{ logr.LogSink }

// Init does nothing: the wrapped sink is in use already.
func (cappedSink) Init(logr.RuntimeInfo) {}

func (s cappedSink) Enabled(level int) bool { return level <= maxVerbosity && s.LogSink.Enabled(level) }

func (s cappedSink) Info(level int, message string, values ...any) {
	s.LogSink.Info(level, message, values...)
}

func (s cappedSink) Error(err error, message string, values ...any) {
	s.LogSink.Error(err, message, values...)
}

func (s cappedSink) WithName(name string) logr.LogSink { return cappedSink{s.LogSink.WithName(name)} }

func (s cappedSink) WithValues(values ...any) logr.LogSink {
	return cappedSink{s.LogSink.WithValues(values...)}
}

func (s cappedSink) WithCallDepth(depth int) logr.LogSink {
	if sink, ok := s.LogSink.(logr.CallDepthLogSink); ok {
		return cappedSink{sink.WithCallDepth(depth)}
	}
	return s
}
