package server

import (
	"fmt"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/accesslog"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/tracing"
	"github.com/headgate-go/headgate/internal/observe"
)

// openObserver starts the access log and the tracer. It returns nil if both are off.
func (s *Server) openObserver() (_ *observe.Observer, err error) {
	var o observe.Observer
	if path := s.config.AccessLog; path != "" && !isOff(path) {
		if s.accessLog, err = accesslog.Open(path, s.log); err != nil {
			return nil, fmt.Errorf("--access-log: %w", err)
		}
		s.node.OnClose(s.accessLog.Close)
		o.Log = s.accessLog.Write
	}
	if settings, on := tracing.FromEnvironment(); on {
		// Platforms set these variables for every program, so a bad one does not stop the node.
		if tracer, err := tracing.New(settings, s.log); err != nil {
			s.log.Error("tracing is off", "error", err)
		} else {
			s.node.OnClose(tracer.Close)
			o.Trace = tracer.Trace
		}
	}
	if o.Log == nil && o.Trace == nil {
		return nil, nil
	}
	return &o, nil
}
