// Package admin is what operators talk to: the admin API, with its roles, and
// the dashboard.
//
//   - admin.go, roles.go: routes, errors and tokens
//   - messages.go, status_messages.go: the JSON that the API and `headgate ctl` exchange
//   - status.go, warnings.go, top.go, history.go: the traffic of the nodes that scope.go picks
//   - explain.go: one request; find.go, search.go: one caller
//   - summarize.go, sampler.go: this node's own figures
//   - changes.go: run-time changes and backups; target.go finds the bucket meant
//   - rules.go: looking names up in the policy
//   - denials.go: the table and log of the most limited callers
//
// Changes reach the whole fleet through package control, and the other nodes'
// figures come from package fleetview.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/admin/dashboard"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/fleetview"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/internal/control"
	"github.com/headgate-go/headgate/internal/store"
)

// maxRequestBytes is far more than the attributes of any request.
const maxRequestBytes = 1 << 20

// Config is what an Admin needs. Gate, Denials and Logger are required.
type Config struct {
	Flags
	Gate *headgate.Gate
	// Fleet is nil on a node without Redis.
	Fleet store.Fleet
	// Denials is the table that the Gate's OnDenial feeds.
	Denials *Denials
	Logger  *slog.Logger
	Zone    string
	// Loopback says that only this machine can reach the listener.
	Loopback   bool
	PolicyPath string
	// PolicyError returns why the last reload was refused, or nil.
	PolicyError func() error
	// Backends returns the servers that the node's fronts depend on.
	Backends func() []summary.Backend
}

// Admin serves everything on the admin listener but health and metrics.
type Admin struct {
	config     Config
	authorizer authorizer
	control    *control.Controller
	history    history
	view       *fleetview.View
	mux        *http.ServeMux
	host       string
	started    time.Time
	// refusalLogged is the second in which a refusal was last logged.
	refusalLogged atomic.Int64
	// demoEnded is set once the history holds all that came before Marks was closed.
	demoEnded atomic.Bool

	stop    context.CancelFunc
	workers sync.WaitGroup
}

// New starts to keep the history, to log denials and to report to the fleet, until
// Close. A node needs that even if it has no admin listener.
func New(c Config) (*Admin, error) {
	authorizer, err := newAuthorizer(c.Flags, c.Loopback)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // It is only a label.
	ctx, stop := context.WithCancel(context.Background())
	a := &Admin{
		config: c, authorizer: authorizer, mux: http.NewServeMux(), host: host, started: time.Now(), stop: stop,
		control: control.Of(c.Gate),
	}
	a.view = fleetview.New(fleetview.Config{Fleet: c.Fleet, Own: a.summarize, Logger: c.Logger})
	a.history.begin(time.Now(), c.Gate.Stats())
	a.workers.Go(func() { a.sample(ctx) })
	a.workers.Go(func() { a.view.Run(ctx) })

	dashboard.Register(a.mux)
	route(a, "GET /v1/status", RoleViewer, a.status)
	route(a, "GET /v1/history", RoleViewer, a.samples)
	route(a, "GET /v1/top", RoleViewer, a.top)
	route(a, "GET /v1/audit", RoleViewer, a.audit)
	route(a, "GET /v1/overrides", RoleViewer, a.listOverrides)
	route(a, "GET /v1/backup", RoleViewer, a.backup)
	route(a, "POST /v1/explain", RoleViewer, a.explain)
	route(a, "POST /v1/usage", RoleViewer, a.usage)
	route(a, "POST /v1/find", RoleViewer, a.findCallers)
	route(a, "POST /v1/mode", RoleAdmin, change(a.setMode))
	route(a, "POST /v1/reset", RoleAdmin, change(a.reset))
	route(a, "POST /v1/overrides", RoleAdmin, change(a.setOverride))
	route(a, "POST /v1/overrides/remove", RoleAdmin, change(a.removeOverride))
	route(a, "POST /v1/restore", RoleAdmin, a.restore)
	return a, nil
}

// Close stops the Admin's goroutines, and logs the last denials.
func (a *Admin) Close() {
	a.stop()
	a.workers.Wait()
}

func (a *Admin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err := a.authorizer.checkOrigin(r); err != nil {
		a.deny(w, r, err)
		return
	}
	a.mux.ServeHTTP(w, r)
}

// apiRequest is a request whose client has been authorized.
type apiRequest struct {
	*http.Request
	response http.ResponseWriter
	role     Role
}

// route is the only way to add to the API, so that no handler is without a role.
func route[T any](a *Admin, pattern string, need Role, handle func(apiRequest) (T, error)) {
	a.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		role, err := a.authorizer.authorize(r, need)
		if err != nil {
			a.deny(w, r, err)
			return
		}
		answer, err := handle(apiRequest{r, w, role})
		if err != nil {
			fail(w, err)
			return
		}
		respond(w, http.StatusOK, answer)
	})
}

// deny logs at most one refusal a second, since anyone can cause them.
func (a *Admin) deny(w http.ResponseWriter, r *http.Request, err error) {
	if now := time.Now().Unix(); a.refusalLogged.Swap(now) != now {
		a.config.Logger.Warn("refused an admin request", "route", r.Pattern, "from", r.RemoteAddr, "error", err)
	}
	fail(w, err)
}

func decode[T any](c apiRequest) (body T, err error) {
	decoder := json.NewDecoder(http.MaxBytesReader(c.response, c.Body, maxRequestBytes))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); err != nil {
		return body, fmt.Errorf("cannot read the request's JSON: %w", err)
	}
	return body, nil
}

// A refusal is an error with a status other than 400.
type refusal struct {
	status int
	error
}

func refuse(status int, format string, args ...any) error {
	return refusal{status, fmt.Errorf(format, args...)}
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusBadRequest
	r, ok := errors.AsType[refusal](err)
	switch {
	case ok:
		status = r.status
	case errors.Is(err, control.ErrNoOverride):
		status = http.StatusNotFound
	case errors.Is(err, control.ErrTooMany), errors.Is(err, control.ErrOtherSecret), errors.Is(err, control.ErrOtherFleet):
		status = http.StatusConflict
	case errors.Is(err, control.ErrUnconfirmed):
		status = http.StatusServiceUnavailable
	}
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="headgate"`)
	}
	respond(w, status, Problem{err.Error()})
}

func respond[T any](w http.ResponseWriter, status int, body T) {
	data, err := json.MarshalIndent(body, "", "  ")
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // It fails only if the client has gone.
}
