//go:build tools

package browser

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// openBrowser runs the Chromium on PATH, with none of rod's own flags or downloads.
func openBrowser(t *testing.T) *rod.Browser {
	t.Helper()
	cmd := chromium(t, "--remote-debugging-port=0", "about:blank")
	address := launcher.NewURLParser().Context(t.Context())
	cmd.Stderr = address
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It has usually closed by now.
		_ = cmd.Wait()
	})
	select {
	case url := <-address.URL:
		browser := rod.New().ControlURL(launcher.MustResolveURL(url)).MustConnect().WithPanic(func(v any) { t.Fatal(v) })
		t.Cleanup(func() { browser.Close() })
		return browser
	case <-time.After(time.Minute):
		t.Fatal("Chromium did not start")
		return nil
	}
}

// watch records the page's exceptions, breaches of its content policy, and
// requests to anywhere but the node.
func watch(page *rod.Page, node string) (faults func() []string) {
	var mu sync.Mutex
	var seen []string
	note := func(bad bool, text string) {
		mu.Lock()
		defer mu.Unlock()
		if bad {
			seen = append(seen, text)
		}
	}
	go page.EachEvent(
		func(e *proto.RuntimeExceptionThrown) { note(true, e.ExceptionDetails.Exception.Description) },
		func(e *proto.LogEntryAdded) { note(e.Entry.Source == proto.LogLogEntrySourceSecurity, e.Entry.Text) },
		func(e *proto.NetworkRequestWillBeSent) { note(!strings.HasPrefix(e.Request.URL, node), e.Request.URL) },
	)()
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return seen
	}
}

// The screens on which everything is checked.
var screens = []struct {
	name          string
	width, height int
}{{"phone", 390, 844}, {"laptop", 1366, 900}}

// dashboard is a node's page in a browser of its own. Any fault of the page fails the test.
type dashboard struct {
	*rod.Page
	t *testing.T
}

func newDashboard(t *testing.T, admin string) dashboard {
	t.Helper()
	d := dashboard{openBrowser(t).MustIgnoreCertErrors(true).MustPage().Timeout(4 * time.Minute), t}
	faults := watch(d.Page, admin)
	t.Cleanup(func() {
		if all := faults(); len(all) > 0 {
			t.Errorf("the page's faults: %q", all)
		}
	})
	return d
}

func openDashboard(t *testing.T, admin string) dashboard {
	t.Helper()
	d := newDashboard(t, admin)
	d.MustNavigate(admin).MustWaitLoad()
	return d
}

// text returns what a person can see in the elements, with single spaces. It is
// empty while the page reloads.
func (d dashboard) text(selector string) string {
	const script = `(s) => [...document.querySelectorAll(s)].filter((e) => e.checkVisibility()).map((e) => e.innerText).join(" ")`
	result, err := d.Eval(script, selector)
	if err != nil {
		return ""
	}
	return strings.Join(strings.Fields(result.Value.Str()), " ")
}

// onEachScreen waits on each screen until problem returns nothing, and the page fits.
func (d dashboard) onEachScreen(problem func() string) {
	d.t.Helper()
	const overflowing = `() => ["html", ...["limits", "classes", "callers", "found", "nodes", "shards", "groups", "backends"].map((id) => "#" + id)]
		.filter((s) => document.querySelector(s)?.scrollWidth > document.querySelector(s)?.clientWidth).join()`
	for _, screen := range screens {
		d.MustSetViewport(screen.width, screen.height, 1, false)
		for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(100 * time.Millisecond) {
			found := problem()
			if found == "" {
				if wide := d.MustEval(overflowing).Str(); wide != "" {
					found = "too wide: " + wide
				}
			}
			if found == "" {
				break
			}
			if time.Now().After(deadline) {
				d.t.Fatalf("on a %s: %s", screen.name, found)
			}
		}
	}
}

func (d dashboard) shows(selector string, texts ...string) {
	d.t.Helper()
	d.onEachScreen(func() string {
		seen := d.text(selector)
		for _, text := range texts {
			if !strings.Contains(seen, text) {
				return fmt.Sprintf("%s shows %q, without %q", selector, seen, text)
			}
		}
		return ""
	})
}

func (d dashboard) lacks(selector, text string) {
	d.t.Helper()
	d.onEachScreen(func() string {
		if seen := d.text(selector); strings.Contains(seen, text) {
			return fmt.Sprintf("%s shows %q, with %q", selector, seen, text)
		}
		return ""
	})
}

func (d dashboard) matches(selector, pattern string) {
	d.t.Helper()
	d.onEachScreen(func() string {
		if seen := d.text(selector); !regexp.MustCompile(pattern).MatchString(seen) {
			return fmt.Sprintf("%s shows %q, which does not match %q", selector, seen, pattern)
		}
		return ""
	})
}

func (d dashboard) signIn(token string) {
	d.t.Helper()
	d.shows("body", "asks for a token")
	d.MustElement("#token").MustInput(token)
	d.MustElement("#sign-in button").MustClick()
}

func (d dashboard) search(text string) {
	d.MustElement("#search").MustSelectAllText().MustInput(text)
}

// screenshot saves the page on each screen, if SCREENSHOTS names a directory.
func (d dashboard) screenshot(name string) {
	dir := os.Getenv("SCREENSHOTS")
	if dir == "" {
		return
	}
	for _, screen := range screens {
		d.MustSetViewport(screen.width, screen.height, 1, false)
		time.Sleep(300 * time.Millisecond) // for the charts to follow
		d.MustScreenshotFullPage(filepath.Join(dir, name+"-"+screen.name+".png"))
	}
}

func send(t *testing.T, request *http.Request) (status int) {
	t.Helper()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	return response.StatusCode
}

func post(t *testing.T, url, body string) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer admin-token")
	request.Header.Set("Content-Type", "application/json")
	if status := send(t, request); status != http.StatusOK && status != http.StatusTooManyRequests {
		t.Fatalf("%s answered %d", url, status)
	}
}

// check asks the decision API about a caller so many times.
func check(t *testing.T, node *nodetest.Node, times int, attribute, value string) {
	t.Helper()
	body, _ := json.Marshal(map[string]map[string]string{"attributes": {attribute: value}})
	for range times {
		post(t, node.API+"/v1/check", string(body))
	}
}

// fetch reads a path through the proxy so many times.
func fetch(t *testing.T, node *nodetest.Node, times int, path string) {
	t.Helper()
	for range times {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, node.Proxy+path, nil)
		send(t, request)
	}
}

// startUpstream serves pages that anyone may share.
func startUpstream(t *testing.T) *httptest.Server {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "page") }))
	t.Cleanup(upstream.Close)
	return upstream
}
