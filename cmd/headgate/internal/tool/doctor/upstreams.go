package doctor

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
	"github.com/headgate-go/headgate/policy"
)

// checkUpstreams connects to each replica of the policy's upstreams. One that
// cannot be reached is a warning, or a failure if none of its upstream can.
func (r *report) checkUpstreams(ctx context.Context, p *policy.Policy, timeout time.Duration) error {
	router, err := upstream.NewRouter(upstream.Options{Timeout: timeout, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer router.Close()
	router.Update(p)
	replicas := router.Check(ctx)
	reached := map[string]bool{}
	for _, replica := range replicas {
		reached[replica.Upstream] = reached[replica.Upstream] || replica.Err == nil
	}
	for _, replica := range replicas {
		f := finding{Level: ok, Text: fmt.Sprintf("%s accepts connections at %s.", replica.Upstream, replica.Address)}
		if replica.Err != nil {
			f.Level = failure
			if reached[replica.Upstream] {
				f.Level = warning
			}
			f.Text = fmt.Sprintf("%s cannot be reached at %s: %v.", replica.Upstream, replica.Address, replica.Err)
			f.Fix = "Start the replica, or correct the upstream's urls. For https, SSL_CERT_FILE names the authorities to trust."
		}
		r.add("upstreams", f)
	}
	return nil
}
