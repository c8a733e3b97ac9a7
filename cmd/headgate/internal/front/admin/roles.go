package admin

import (
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/headgate-go/headgate/internal/httprules"
)

// Flags are the admin listener's flags.
type Flags struct {
	AdminToken  string `env:"HEADGATE_ADMIN_TOKEN"  placeholder:"TOKEN" help:"Bearer token that may look and change things on the admin listener."`
	ViewerToken string `env:"HEADGATE_VIEWER_TOKEN" placeholder:"TOKEN" help:"Bearer token that may only look, and sees key values masked."`

	// Marks is set by the demo. It names moments for the dashboard's charts, and
	// is closed when the demo's traffic has ended.
	Marks <-chan string `kong:"-"`
}

// Role is what a client may do.
type Role string

const (
	// RoleAdmin may look and change.
	RoleAdmin Role = "admin"
	// RoleViewer may look, with key values masked.
	RoleViewer Role = "viewer"
)

// Masked stands for a key value that the client may not see. It shows no part
// of the value, since four characters can be all of a user's number.
const Masked = "****"

func (r Role) reveal(value string) string {
	if r == RoleAdmin {
		return value
	}
	return Masked
}

// authorizer decides who may use the listener.
type authorizer struct {
	tokens   map[Role]string
	loopback bool
}

func newAuthorizer(f Flags, loopback bool) (authorizer, error) {
	g := authorizer{tokens: map[Role]string{}, loopback: loopback}
	for role, token := range map[Role]string{RoleAdmin: f.AdminToken, RoleViewer: f.ViewerToken} {
		if token == "" {
			continue
		}
		token = strings.TrimSpace(token) // A secret made from a file ends in a newline.
		if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
			return g, errors.New("--" + string(role) + "-token must be printable ASCII, and not blank")
		}
		g.tokens[role] = token
	}
	if len(g.tokens) == 2 && g.tokens[RoleAdmin] == g.tokens[RoleViewer] {
		return g, errors.New("--viewer-token must differ from --admin-token, or viewers could change things")
	}
	return g, nil
}

// checkOrigin applies to every request. With tokens it has nothing to check: a
// browser does not attach a bearer token to another site's requests. Without
// them, it keeps out other machines, and the pages of other sites, whether they
// call this address (Origin) or rebind their own name to it (Host).
func (g authorizer) checkOrigin(r *http.Request) error {
	if len(g.tokens) > 0 {
		return nil
	}
	if !g.loopback {
		return refuse(http.StatusForbidden, "this listener is not on loopback, so without --admin-token or --viewer-token it serves only health and metrics")
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	if !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback() {
		return refuse(http.StatusForbidden, "without tokens this listener answers only to localhost or a loopback address")
	}
	if origin := r.Header.Get("Origin"); origin != "" {
		if u, err := url.Parse(origin); err != nil || !strings.EqualFold(u.Host, r.Host) {
			return refuse(http.StatusForbidden, "this listener does not answer the pages of other origins")
		}
	}
	return nil
}

// authorize returns the role of an admitted request, if it is enough.
func (g authorizer) authorize(r *http.Request, need Role) (Role, error) {
	if len(g.tokens) == 0 {
		return RoleAdmin, nil
	}
	authorization := r.Header.Get("Authorization")
	var role Role
	for candidate, token := range g.tokens {
		if httprules.HasBearer(authorization, token) { // in constant time
			role = candidate
		}
	}
	switch {
	case authorization == "":
		return "", refuse(http.StatusUnauthorized, "this node needs a token")
	case role == "":
		return "", refuse(http.StatusUnauthorized, "this node does not know that token")
	case need == RoleAdmin && role != RoleAdmin:
		return "", refuse(http.StatusForbidden, "the viewer token may only look; changes need the admin token")
	}
	return role, nil
}
