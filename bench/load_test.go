package bench

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	resident metric = "resident MiB"
	median   metric = "median ms"
)

// A load is an HTTP request, and the status that it should get. In its text, {n}
// stands for a number that never repeats, and {key} for one of 1,000 with four digits.
type load struct {
	request string
	status  int
}

func (l load) script() string {
	text := strings.NewReplacer("{n}", `" .. n .. "`, "{key}", `" .. (1000 + n % 1000) .. "`).Replace(strconv.Quote(l.request))
	return `
local n = os.time() % 10000 * 1000000
function request()
  n = n + 1
  return ` + text + `
end
function done(summary, latency)
  local e = summary.errors
  io.write(string.format("RESULT %d %d %d %d %d\n", summary.requests, e.connect + e.read + e.write + e.timeout, e.status,
    summary.duration, latency:percentile(99)))
end
`
}

// underWrk enters a server that is sent the load as fast as it answers.
func (l load) underWrk(b *testing.B, name string, connections int, open opener) contender {
	return l.underScript(b, name, l.script(), connections, open)
}

// underScript is underWrk with a script that was made from the load's.
func (l load) underScript(b *testing.B, name, lua string, connections int, open opener) contender {
	address, script := freeAddress(b), tempFile(b, "load.lua", lua)
	s := open(address)
	return contender{name, func() figures {
		before := s.micros()
		out, err := exec.Command("wrk", "-t1", fmt.Sprint("-c", connections), "-d2s", "-s", script, "http://"+address).Output()
		must(b, err)
		var requests, failures, refusals, micros, slow float64
		_, result, _ := strings.Cut(string(out), "RESULT")
		_, err = fmt.Sscan(result, &requests, &failures, &refusals, &micros, &slow)
		must(b, err)
		unexpected := failures + refusals
		if l.status != http.StatusOK {
			unexpected = failures + max(requests-refusals-1000, 0) // Each key has one request.
		}
		if unexpected > requests/100 {
			b.Errorf("%s answered %.0f of %.0f requests with other than %d", name, unexpected, requests, l.status)
		}
		return figures{perSecond: 1e6 * requests / micros, serverCPU: (s.micros() - before) / requests, p99: slow / 1000, resident: s.residentMiB()}
	}}
}

// httpClient is one connection.
type httpClient struct {
	*net.TCPConn
	answers *bufio.Reader
}

func dialHTTP(b *testing.B, address string) httpClient {
	conn, err := net.Dial("tcp", address)
	must(b, err)
	return httpClient{conn.(*net.TCPConn), bufio.NewReaderSize(conn, 2048)}
}

// ask sends the load's nth request, and reads the answer.
func (l load) ask(c httpClient, n int) error {
	request := strings.Replace(l.request, "{n}", strconv.Itoa(n), 1)
	if _, err := io.WriteString(c, strings.Replace(request, "{key}", strconv.Itoa(1000+n%1000), 1)); err != nil {
		return err
	}
	res, err := http.ReadResponse(c.answers, nil)
	if err != nil {
		return err
	}
	if res.StatusCode != l.status {
		return fmt.Errorf("got %s", res.Status)
	}
	return res.Body.Close() // It reads the body.
}

// atRate enters a server that is sent the load on a schedule, however it answers.
// The time that a request waits for a free connection counts as latency.
func (l load) atRate(b *testing.B, name string, rate float64, open opener) contender {
	address := freeAddress(b)
	s := open(address)
	sent := 0
	return contender{name, func() figures {
		latencies := make(series, int(2*rate))
		released := make([]time.Time, len(latencies))
		due := make(chan int, len(latencies))
		var clients sync.WaitGroup
		for range connections {
			c := dialHTTP(b, address)
			defer c.Close()
			clients.Go(func() {
				for i := range due {
					if err := l.ask(c, sent+i); err != nil {
						b.Errorf("%s: %v", name, err)
						return
					}
					latencies[i] = time.Since(released[i]).Seconds() * 1000
				}
			})
		}
		before, began := s.micros(), time.Now()
		for i := range latencies {
			time.Sleep(time.Duration(float64(i)/rate*float64(time.Second)) - time.Since(began))
			released[i] = time.Now()
			due <- i
		}
		close(due)
		clients.Wait()
		sent += len(latencies)
		count := float64(len(latencies))
		return figures{
			perSecond: count / time.Since(began).Seconds(), serverCPU: (s.micros() - before) / count,
			median: latencies.median(), p99: latencies.quantile(0.99),
		}
	}}
}

// leftIdle enters a server that starts afresh at each turn. It measures how much
// that grows for so many connections, each of which makes one request and stays.
func (l load) leftIdle(b *testing.B, name string, count int, open opener) contender {
	return contender{name, func() figures {
		address := freeAddress(b)
		s := open(address)
		defer func() { must(b, s.process.Kill()) }()
		before := s.residentMiB()
		clients := make([]httpClient, count)
		for i := range clients {
			clients[i] = dialHTTP(b, address)
			must(b, l.ask(clients[i], i))
		}
		grown := s.residentMiB() - before
		for _, c := range clients {
			_ = c.SetLinger(0) // or the ports would run out
			c.Close()
		}
		return figures{resident: grown}
	}}
}
