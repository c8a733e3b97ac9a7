//go:build soak

package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/headgate-go/headgate/e2e/envoysim"
	"github.com/headgate-go/headgate/internal/testkit/callertest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

const soakCompletion = `{"object": "chat.completion", "choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 12}}`

// addOtherFronts adds ext_proc, the key-value gateway, and requests whose token,
// key or body must be read.
func (l *mixedLoad) addOtherFronts(upstream string, issuer *callertest.Issuer) {
	envoys := map[*nodetest.Node]string{}
	for _, n := range l.nodes {
		config := envoysim.Shipped(l.t, nodetest.Path(l.t, "deploy/envoy/ext-proc.yaml"))
		config.Processor = n.GRPC
		config.Upstream = upstream
		envoys[n] = envoysim.Start(l.t, config)
	}
	// The stand-in for Envoy answers 500 when a reply misses the filter's timeout.
	l.repeat(30, func(n *nodetest.Node) {
		l.expectOneOf(l.get(fmt.Sprint(envoys[n], "/listings/", rand.Uint64()), newcomer()...), http.StatusInternalServerError)
	})
	l.repeat(5, func(n *nodetest.Node) { l.walkAway(envoys[n] + "/hang") })
	l.repeat(30, l.useStore)

	// Caches of tokens and lookups take hours to fill at these rates, so callers repeat.
	var tokens []string
	for i := range 100 {
		tokens = append(tokens, issuer.Token(fmt.Sprint("user-", i), nil))
	}
	l.repeat(20, func(n *nodetest.Node) {
		header := []string{"Authorization", "Bearer " + tokens[rand.IntN(len(tokens))], "X-Api-Key", fmt.Sprint("customer-", rand.IntN(100))}
		l.expectOneOf(l.post(n.Proxy+"/v1/chat/completions", fmt.Sprintf(`{"model": "m%d", "max_tokens": 20}`, rand.Uint32()), header...))
	})
}

// useStore sends one pipeline on a new connection, and one time in four leaves in the middle of it.
func (l *mixedLoad) useStore(n *nodetest.Node) {
	conn, err := net.Dial("tcp", n.KV)
	if err != nil {
		l.t.Error(err)
		return
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	key := fmt.Sprint("k", rand.Uint64())
	_, _ = fmt.Fprintf(conn, "GET hot:%d\r\nSET %s v EX 2\r\nGET %[2]s\r\nMULTI\r\nDEL %[2]s\r\nEXEC\r\nBLPOP %[2]s 0.01\r\nQUIT\r\n", time.Now().Unix()/5, key)
	if rand.IntN(4) == 0 {
		return
	}
	if replies, err := io.ReadAll(conn); err != nil || !strings.HasSuffix(string(replies), "+OK\r\n") {
		l.t.Errorf("the gateway said %q: %v", replies, err)
	}
}
