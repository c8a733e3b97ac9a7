//go:build chaos

package e2e

import (
	"testing"
	"time"

	"github.com/headgate-go/headgate/e2e/envoysim"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func TestShedOverloadThroughExtProc(t *testing.T) {
	const workers, service, capacity = 8, 40 * time.Millisecond, 200
	const from, end = 2, 12
	config := envoysim.Shipped(t, nodetest.Path(t, "deploy/envoy/ext-proc.yaml"))
	config.Processor = nodetest.Start(t, shedPolicy).GRPC
	config.Upstream = workerPool(t, workers, always(service))
	envoy := []string{envoysim.Start(t, config)}

	offer(envoy, traffic{path: "/critical", rate: capacity / 2, until: 6})
	rs := offer(envoy,
		traffic{path: "/critical", rate: capacity / 2, until: end + 4},
		traffic{path: "/normal", rate: capacity * 9.5, until: end},
		traffic{path: "/normal", rate: capacity / 5, from: end, until: end + 4})
	wantAtLeast(t, "goodput", rs.goodput(from, end)/capacity, 0.9)
	wantAtLeast(t, "critical served", rs.between(from, end).to("/critical").served(), 0.995)
	wantAtLeast(t, "served afterwards", rs.between(end+2, end+4).served(), 1)
}
