package envoy

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/rlsgrpc"
)

// publicHandler serves PORT.
func publicHandler(s *service, healthy func() bool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/json", s.serveJSON)
	mux.HandleFunc("/healthcheck", func(w http.ResponseWriter, _ *http.Request) {
		if !healthy() {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		_, _ = io.WriteString(w, "OK")
	})
	return mux
}

func (s *service) serveJSON(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, rlsgrpc.MaxCallBytes))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		http.Error(w, fmt.Sprintf("the call is larger than %d bytes", rlsgrpc.MaxCallBytes), http.StatusRequestEntityTooLarge)
		return
	}
	var request rlsgrpc.Request
	var response *rlsgrpc.Response
	if err == nil {
		err = protojson.Unmarshal(body, &request)
	}
	if err == nil {
		response, err = s.decideInSpan(r.Context(), propagation.HeaderCarrier(r.Header), &request)
	}
	if err == nil {
		body, err = protojson.Marshal(response)
	}
	if err != nil {
		http.Error(w, status.Convert(err).Message(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if response.OverallCode == rlsgrpc.OverLimit {
		w.WriteHeader(http.StatusTooManyRequests)
	}
	_, _ = w.Write(body)
}

// debugHandler serves DEBUG_PORT.
func debugHandler(s *service) http.Handler {
	mux := http.NewServeMux()
	page := func(pattern string, write func(io.Writer)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			w.Header().Set("X-Content-Type-Options", "nosniff")
			write(w)
		})
	}
	page("/{$}", func(w io.Writer) { _, _ = io.WriteString(w, "/rlconfig: the rules in force\n/stats: the counters\n") })
	page("/stats", s.stats.print)
	page("/rlconfig", func(w io.Writer) {
		if rules := s.rules.Load(); rules != nil {
			rules.print(w)
		}
	})
	return mux
}

// metricsHandler serves PROMETHEUS_ADDR.
func metricsHandler(s *stats, path string) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(s, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	metrics := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != path {
			http.NotFound(w, r)
			return
		}
		metrics.ServeHTTP(w, r)
	})
}
