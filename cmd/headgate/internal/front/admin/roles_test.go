package admin

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/hotkey"
	"github.com/headgate-go/headgate/policy"
)

type request struct{ route, body string }

const liveCaller = `"attributes": {"header.x-api-key": "sk_live"}`

var (
	looking = []request{
		{"GET /v1/status", ""}, {"GET /v1/history", ""}, {"GET /v1/top", ""}, {"GET /v1/audit", ""},
		{"GET /v1/overrides", ""}, {"GET /v1/backup", ""}, {"POST /v1/explain", `{` + liveCaller + `}`},
		{"POST /v1/find", `{"text": "sk_l"}`}, {"POST /v1/find", `{` + liveCaller + `}`},
	}
	// In this order, each succeeds for an admin.
	changing = []request{
		{"POST /v1/reset", `{"limit": "per-key", ` + liveCaller + `}`},
		{"POST /v1/overrides", `{"limit": "per-key", ` + liveCaller + `, "rate": "50/h", "ttl_ms": 600000}`},
		{"POST /v1/overrides/remove", `{"limit": "per-key", ` + liveCaller + `}`},
		{"POST /v1/mode", `{"name": "per-key", "mode": "off"}`},
		{"POST /v1/restore", `{"headgate_backup": 1, "modes": [{"name": "per-key", "mode": "off"}]}`},
	}
)

func TestOnlyTheRightClientLooksOrChanges(t *testing.T) {
	bearer := func(token string) []string { return []string{"Authorization", "Bearer " + token} }
	for name, c := range map[string]struct {
		config       Config
		headers      []string
		look, change int
	}{
		"no token":                     {Config{Flags: tokens, Loopback: true}, nil, 401, 401},
		"an empty token":               {Config{Flags: Flags{ViewerToken: "v"}}, bearer(""), 401, 401},
		"a wrong token":                {Config{Flags: tokens}, bearer("guess"), 401, 401},
		"the start of the token":       {Config{Flags: tokens}, bearer("admin-"), 401, 401},
		"the viewer's token":           {Config{Flags: tokens}, bearer(tokens.ViewerToken), 200, 403},
		"only a viewer token is set":   {Config{Flags: Flags{ViewerToken: "v"}, Loopback: true}, bearer("v"), 200, 403},
		"the admin's token":            {Config{Flags: tokens}, append(bearer(tokens.AdminToken), "Host", "node.internal"), 200, 200},
		"a token from a file":          {Config{Flags: Flags{AdminToken: "a\r\n"}}, bearer("a"), 200, 200},
		"no tokens, off loopback":      {Config{}, bearer("any"), 403, 403},
		"no tokens, on loopback":       {Config{Loopback: true}, nil, 200, 200},
		"no tokens, localhost":         {Config{Loopback: true}, []string{"Host", "LocalHost:1", "Origin", "http://localhost:1"}, 200, 200},
		"no tokens, IPv6 loopback":     {Config{Loopback: true}, []string{"Host", "[::1]:9090"}, 200, 200},
		"no tokens, a rebound name":    {Config{Loopback: true}, []string{"Host", "127.0.0.1.example.com:9090"}, 403, 403},
		"no tokens, another site":      {Config{Loopback: true}, []string{"Origin", "https://example.com"}, 403, 403},
		"no tokens, another port":      {Config{Loopback: true}, []string{"Origin", "http://127.0.0.1:3000"}, 403, 403},
		"no tokens, a sandboxed frame": {Config{Loopback: true}, []string{"Origin", "null"}, 403, 403},
	} {
		t.Run(name, func(t *testing.T) {
			n := start(t, c.config)
			n.send(2, apiKey("sk_live"))
			expect := func(requests []request, want int) {
				for _, r := range requests {
					if status, text := n.call(r.route, r.body, c.headers...); status != want {
						t.Errorf("%s: got %d, want %d: %s", r.route, status, want, text)
					}
				}
			}
			expect(looking, c.look)
			expect(changing, c.change)
			audited, admitted := len(n.control.State().Audit) > 0, n.send(1, apiKey("sk_live")) > 0
			if want := c.change == http.StatusOK; audited != want || admitted != want {
				t.Errorf("audited: %v, the drained caller admitted: %v", audited, admitted)
			}
		})
	}
}

func TestThePageIsServedOffLoopbackOnlyWithTokens(t *testing.T) {
	for flags, want := range map[Flags]int{{}: http.StatusForbidden, tokens: http.StatusOK} {
		n := start(t, Config{Flags: flags})
		for _, route := range []string{"GET /", "GET /assets/app.js"} {
			if status, _ := n.call(route, ""); status != want {
				t.Errorf("%s with %+v: got %d, want %d", route, flags, status, want)
			}
		}
	}
}

func TestTokensThatWouldNotProtectAreRefused(t *testing.T) {
	for _, flags := range []Flags{{AdminToken: " "}, {ViewerToken: "a\x00b"}, {AdminToken: "same", ViewerToken: "same\n"}} {
		if _, err := New(Config{Flags: flags}); err == nil || !strings.Contains(err.Error(), "-token") {
			t.Errorf("%+v: %v", flags, err)
		}
	}
}

func TestAViewerSeesNoKeyValueAnywhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := start(t, Config{Flags: tokens, PolicyError: func() error { return errors.New("near sk_misplaced") }})
		n.send(5, apiKey("sk_live"))
		ask[struct{}](n, changing[1].route, changing[1].body)
		cache := hotkey.New[int](hotkey.Config{}, nil)
		for range 200 {
			r := headgate.Request{Attributes: policy.Map{"path": "/files/sk_hot"}, Item: "/files/sk_hot"}
			_, _, _ = headgate.Do(t.Context(), n.config.Gate, cache, r, func(context.Context) (int, headgate.Usage, error) {
				return 0, headgate.Usage{}, nil
			})
			time.Sleep(10 * time.Millisecond)
		}

		seen := map[string]string{}
		for _, token := range []string{tokens.AdminToken, tokens.ViewerToken} {
			for _, r := range looking {
				_, text := n.call(r.route, r.body, "Authorization", "Bearer "+token)
				seen[token] += text
			}
		}
		for _, value := range []string{"sk_live", "sk_hot", "sk_in_policy", "sk_misplaced"} {
			if admin, viewer := strings.Contains(seen[tokens.AdminToken], value), strings.Contains(seen[tokens.ViewerToken], value); !admin || viewer {
				t.Errorf("%s: the admin sees it: %v, the viewer: %v", value, admin, viewer)
			}
		}
	})
}
