package replicas

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// refusing returns a socket that holds a port and does not listen on it.
func refusing(t *testing.T) (fd int, address string) {
	t.Helper()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { syscall.Close(fd) })
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		t.Fatal(err)
	}
	bound, err := syscall.Getsockname(fd)
	if err != nil {
		t.Fatal(err)
	}
	return fd, fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
}

// blackHole returns an address whose backlog is full, so that Linux drops each SYN.
func blackHole(t *testing.T) string {
	t.Helper()
	fd, address := refusing(t)
	if err := syscall.Listen(fd, 0); err != nil {
		t.Fatal(err)
	}
	for range 5 {
		conn, err := net.DialTimeout("tcp", address, 200*time.Millisecond)
		if err != nil {
			return address
		}
		t.Cleanup(func() { conn.Close() })
	}
	t.Fatal("the backlog never filled")
	return ""
}

func replicaMetric(name, address string) string {
	return fmt.Sprintf(`headgate_replica_%s{replica=%q,upstream="default"}`, name, address)
}

func TestNoRequestFailsWhileOneOfThreeReplicasIsUnreachable(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) string{
		"refusing":    func(t *testing.T) string { _, address := refusing(t); return address },
		"black-holed": blackHole,
	} {
		for _, scheme := range []string{"http://", "h2c://"} {
			t.Run(name+" "+scheme[:len(scheme)-3], func(t *testing.T) {
				t.Parallel()
				a, b, down := startBackend(t, "a", nil), startBackend(t, "b", nil), start(t)
				n := nodetest.Start(t, "limits: []", upstreamFlags(scheme+down, scheme+a.address(), scheme+b.address())...)
				const callers, each = 20, 15
				began := time.Now()
				newCaller(t).sendEveryKind(n.Proxy, callers, each)
				if took := time.Since(began); took > 9*time.Second {
					t.Errorf("took %v, as if requests waited for the whole connect timeout", took)
				}
				if got := a.requests.Load() + b.requests.Load(); got != callers*each {
					t.Errorf("%d requests arrived as %d", callers*each, got)
				}
				metrics := n.Metrics()
				if up, found := metrics[replicaMetric("up", down)]; !found || up != 0 || metrics[replicaMetric("attempts_total", down)] > callers {
					t.Errorf("it was not set aside: up is %v after %v attempts", up, metrics[replicaMetric("attempts_total", down)])
				}
			})
		}
	}
}

func TestNoRequestFailsWhenAReplicaDiesWithIdleConnectionsAndItIsUsedAgainLater(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"http://", "h2c://"} {
		t.Run(scheme[:len(scheme)-3], func(t *testing.T) {
			t.Parallel()
			pause := taking(2 * time.Millisecond)
			a, b, doomed := startBackend(t, "a", pause), startBackend(t, "b", pause), startBackend(t, "c", pause)
			// The variable lists replicas as the repeated flag does.
			env := "HEADGATE_UPSTREAM=" + scheme + strings.Join([]string{a.address(), b.address(), doomed.address()}, ", "+scheme)
			n, c := nodetest.StartEnv(t, "limits: []", []string{env}), newCaller(t)
			c.sendEveryKind(n.Proxy, 10, 15)
			before := doomed.requests.Load()
			if before == 0 {
				t.Fatal("the third replica got nothing")
			}
			doomed.kill()
			c.sendEveryKind(n.Proxy, 10, 15)
			if got := a.requests.Load() + b.requests.Load() + before; got != 300 {
				t.Errorf("300 requests arrived as %d", got)
			}
			doomed.listen(t, doomed.address())
			nodetest.Eventually(t, "the replica gets requests again", func() bool { return c.get(n.Proxy).body == "c" })
		})
	}
}

func TestWithEveryReplicaDownTheFirstToReturnIsUsedAtOnce(t *testing.T) {
	t.Parallel()
	_, gone := refusing(t)
	a := startBackend(t, "a", nil)
	a.kill()
	n, c := nodetest.Start(t, "limits: []", upstreamFlags("http://"+gone, a.URL)...), newCaller(t)
	if got := c.get(n.Proxy); got.status != http.StatusBadGateway {
		t.Fatalf("got %+v", got)
	}
	a.listen(t, a.address())
	c.sendEveryKind(n.Proxy, 1, 5)
}

// unpluggable is a listener that can drop every packet, on its connections too.
type unpluggable struct {
	net.Listener
	mu      sync.Mutex
	sockets []syscall.Conn
}

func (l *unpluggable) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.sockets = append(l.sockets, conn.(*net.TCPConn))
	}
	return conn, err
}

func (l *unpluggable) unplug(t *testing.T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	dropAll := &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	for _, socket := range append(l.sockets, l.Listener.(*net.TCPListener)) {
		raw, _ := socket.SyscallConn()
		_ = raw.Control(func(fd uintptr) { // It fails for a connection that has closed.
			if err := unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, dropAll); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestReadsOnTheOpenConnectionsOfAVanishedMachineGoElsewhere(t *testing.T) {
	t.Parallel()
	pause := taking(5 * time.Millisecond)
	var plainTCP net.ListenConfig
	plainTCP.SetMultipathTCP(false) // Its sockets take no filter.
	listener, err := plainTCP.Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	plug := &unpluggable{Listener: listener}
	doomed := &httptest.Server{Listener: plug, Config: &http.Server{Handler: &backend{behave: pause}}}
	doomed.Start()
	t.Cleanup(doomed.Close)
	// A slot makes the proxy wait for a late response, instead of giving up on it.
	n := nodetest.Start(t, "limits: [{name: slots, concurrent: 100}]", upstreamFlags(doomed.URL, startBackend(t, "a", pause).URL, startBackend(t, "b", pause).URL)...)
	c := newCaller(t)
	read := func(int) {
		if got := c.get(n.Proxy); got.status != http.StatusOK {
			t.Errorf("got %+v", got)
		}
	}
	together(10, 20, read)
	plug.unplug(t)
	together(10, 20, read)
	if n.Metrics()[replicaMetric("failures_total", plug.Addr().String())] == 0 {
		t.Error("no request met the vanished replica")
	}
	c.sendEveryKind(n.Proxy, 10, 10)
}
