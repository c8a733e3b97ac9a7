//go:build tools

package browser

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/logtest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

// misplacedCaptions lists the captions that reach outside their own incident.
const misplacedCaptions = `() => {
	const marks = [...document.querySelectorAll("#traffic .mark")];
	return marks.filter((mark, i) => {
		const caption = mark.firstChild.getBoundingClientRect();
		const next = marks[i + 1]?.getBoundingClientRect().left ?? innerWidth;
		return caption.left < mark.getBoundingClientRect().left || caption.right > next + 6;
	}).map((mark) => mark.innerText).join();
}`

func TestTheDemoCaptionsEachIncidentAndEndsInAPageToStudy(t *testing.T) {
	duration := "22s"
	if os.Getenv("SCREENSHOTS") != "" {
		duration = "55s" // This is how the README's picture is made.
	}
	address := net.JoinHostPort("127.0.0.1", strconv.Itoa(redistest.Port(t)))
	page := newDashboard(t, "http://"+address)
	demo := nodetest.Command(t, "demo", "--duration", duration, "--listen", "127.0.0.1:0", "--admin-listen", address)
	var output logtest.Buffer
	demo.Stdout = &output
	if err := demo.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = demo.Process.Kill() }) // It has usually ended by now.
	nodetest.Eventually(t, "the demo starts", func() bool { return strings.Contains(output.String(), address) })
	page.MustNavigate("http://" + address).MustWaitLoad()

	// A caption is most easily misplaced when its incident has just begun.
	for _, caption := range []string{"A noisy caller", "Expensive scans", "An overload", "A hot key", "A batch job on Redis"} {
		page.shows("#traffic .mark", caption)
		page.onEachScreen(func() string { return page.MustEval(misplacedCaptions).Str() })
	}
	if err := demo.Wait(); err != nil {
		t.Fatal(err)
	}
	time.Sleep(5 * time.Second) // in which a page that still asked would find the node gone

	page.shows("#warnings", "The demo ended")
	page.lacks("body", "does not answer")
	page.shows("#callers", "runaway-script")
	page.screenshot("demo")

	// The page has counted every request that the clients sent, to the last second.
	page.MustElement(`[data-seconds="300"]`).MustClick()
	sent := sum(`(\d+) sent`, output.String())
	page.onEachScreen(func() string {
		if shown := sum(`([\d,]+) in the time shown`, page.text("#tiles .tile:nth-child(-n+4)")); shown != sent {
			return fmt.Sprintf("the page shows %d requests, of %d", shown, sent)
		}
		return ""
	})
}

// sum adds up the numbers that a pattern captures.
func sum(pattern, text string) (total int) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		n, _ := strconv.Atoi(strings.ReplaceAll(match[1], ",", ""))
		total += n
	}
	return total
}
