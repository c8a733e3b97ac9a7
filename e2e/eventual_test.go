package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

func TestAnEventualLimitDoesNotDenyForAReservationThatAnotherNodeRefunded(t *testing.T) {
	t.Parallel()
	const budget = `limits: [{name: budget, key: user, rate: 1000/day, algorithm: sliding_window, unit: tokens, consistency: eventual}]`
	flags := []string{"--redis", redistest.Start(t).URL(), "--store-timeout", "5s"}
	a, b := nodetest.Start(t, budget, flags...), nodetest.Start(t, budget, flags...)
	type reply struct {
		Allowed, Settled bool
		Ticket           string
	}
	post := func(url, body string) (answer reply) {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		res, err := http.DefaultClient.Do(r)
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
		if err := json.NewDecoder(res.Body).Decode(&answer); err != nil {
			t.Fatal(err)
		}
		return answer
	}
	const reserve = `{"attributes": {"user": "ann"}, "cost": {"tokens": 900}}`
	first := post(a.API+"/v1/check", reserve)
	time.Sleep(time.Second) // for its report
	if !post(b.API+"/v1/done", fmt.Sprintf(`{"ticket": %q, "cost": {"tokens": 10}}`, first.Ticket)).Settled {
		t.Fatal("the ticket was not settled")
	}
	time.Sleep(3 * time.Second)
	if !post(a.API+"/v1/check", reserve).Allowed {
		t.Error("a caller who has 990 tokens left was denied 900")
	}
	if post(a.API+"/v1/check", reserve).Allowed {
		t.Error("a caller who has 90 tokens left was given 900")
	}
}
