//go:build tools

package browser

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// hostileReport replays a log with markup and terminal escapes in it, and returns
// the path of the HTML report.
func hostileReport(t *testing.T) string {
	t.Helper()
	const agent = "<script>alert(1)</script>\x1b[2J\u009b\u202e\t\n"
	line := fmt.Sprintf(`192.0.2.1 - - [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 100 "-" %q`+"\n", agent)
	return replayReport(t, `limits: [{name: agents, key: [header.user-agent], rate: 1/hour}]`, "<img src=x>\x1b]0;title\a\n"+strings.Repeat(line, 3))
}

func replayReport(t *testing.T, policy, log string) (path string) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{"policy.yaml": policy, "access.log": log} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	replay := nodetest.Command(t, "replay", "--policy", "policy.yaml", "access.log", "--html", "report.html")
	replay.Dir = dir
	if out, err := replay.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(dir, "report.html")
}

func TestChromiumShowsMarkupAsText(t *testing.T) {
	dom := dumpDOM(t, "file://"+hostileReport(t))
	if strings.Contains(dom, "<script") || strings.Contains(dom, "<img") ||
		!strings.Contains(dom, "&lt;script&gt;alert(1)") || !strings.Contains(dom, `<b id="denied">2</b>`) {
		t.Errorf("got %s", dom)
	}
}

func TestTheReportBreaksNoAddressOrRateOnAPhone(t *testing.T) {
	page := openBrowser(t).MustPage().Timeout(time.Minute).MustSetViewport(390, 844, 1, false)
	page.MustNavigate("file://" + replayReport(t, `limits: [{name: addresses, key: ip, rate: 1/hour}]`,
		strings.Repeat(`203.100.113.207 - - [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 100`+"\n", 300))).MustWaitLoad()
	const broken = `() => [...document.querySelectorAll("td code, td b")].filter((e) => e.getClientRects().length > 1).map((e) => e.innerText).join("; ")`
	if text := page.MustEval(broken).Str(); text != "" {
		t.Errorf("on several lines: %s", text)
	}
	if !page.MustEval(`() => document.documentElement.scrollWidth <= innerWidth`).Bool() || page.MustElement(".caller").MustText() != "203.100.113.207" {
		t.Error("the page is too wide, or lacks the caller")
	}
}
