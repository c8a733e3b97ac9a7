package demo

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	scanPath = "/orders/export"
	hotPath  = "/listings/lighthouse"
)

// The traffic that goes on throughout, and that Headgate is there to protect.
var (
	customers = stream{perSecond: 50, method: http.MethodGet, path: "/orders/latest", caller: "customer", callers: 20}
	checkouts = stream{perSecond: 15, method: http.MethodPost, path: "/checkout", caller: "customer", callers: 20}
)

// cartReads go on beside trouble in the key-value store.
var cartReads = stream{perSecond: 100, command: []string{"GET", "cart:7"}, caller: "shop"}

// An act adds one kind of trouble. Its description says what is sent and what the
// policy says; what happened is printed from the results.
type act struct {
	title, description, who string
	traffic                 stream
}

var acts = []act{
	{
		title: "A noisy caller", who: "the script",
		description: "A script sends %d requests a second with one API key.\n" +
			"The limit per-key gives each key 40. A stricter one, in shadow mode, only counts.",
		traffic: stream{perSecond: 400, method: http.MethodGet, path: "/orders/latest", caller: "runaway-script"},
	},
	{
		title: "Expensive scans", who: "the scans",
		description: "A report job sends only %d requests a second, but each reads 1,000 rows.\n" +
			"The limit read-budget charges for the rows, and pays for about 4 scans a second.",
		traffic: stream{perSecond: 20, method: http.MethodGet, path: scanPath, caller: "nightly-report"},
	},
	{
		title: "An overload", who: "recommendations",
		description: "A crowd asks for %d recommendations a second, each caller within its limits.\n" +
			"The shedder sees latency rise, and turns away the least important work first:\n" +
			"recommendations have low priority, and checkouts are critical.",
		traffic: stream{perSecond: 3 * capacity, method: http.MethodGet, path: "/recommendations", caller: "visitor", callers: 2000},
	},
	{
		title: "A hot key", who: "the listing",
		description: "One listing goes viral, with %d reads a second.\n" +
			"Once it is hot, its readers share one answer for a second at a time.",
		traffic: stream{perSecond: 3 * capacity, method: http.MethodGet, path: hotPath, caller: "visitor", callers: 2000},
	},
	{
		title: "A batch job on Redis", who: "the batch job",
		description: "A batch job sends %d HGETALLs a second, twice what the store can run.\n" +
			"It goes through the key-value gateway, which times each command in the store.\n" +
			"The limit store-time gives each user 200 ms a second, so the shop's GETs still get through.",
		traffic: stream{perSecond: int(2 * time.Second / hashTime), command: []string{"HGETALL", "orders"}, caller: "batch-job"},
	},
}

// playActs plays the acts in about d. Each takes two parts of the time, and the
// calm before them, in which the shedder learns the backend, takes one.
func playActs(ctx context.Context, out io.Writer, marks chan<- string, c *clients, b *backend, kv *store, d time.Duration) {
	part := d / time.Duration(2*len(acts)+1)
	report := func(who string, t *results) { fmt.Fprintf(out, "  %-16s%s\n", who, t) }

	fmt.Fprintf(out, "\nA calm start\nCustomers read their orders and check out, now and through every act.\n")
	calm := c.play(ctx, part, customers, checkouts)
	if ctx.Err() != nil {
		return
	}
	report("customers", calm[0])
	report("checkouts", calm[1])

	for i, a := range acts {
		fmt.Fprintf(out, "\nAct %d of %d: %s\n%s\n", i+1, len(acts), a.title, fmt.Sprintf(a.description, a.traffic.perSecond))
		marks <- a.title
		streams := []stream{a.traffic, customers, checkouts}
		if a.traffic.command != nil {
			streams = append(streams, cartReads)
		}
		began := time.Now()
		seen := c.play(ctx, 2*part, streams...)
		if ctx.Err() != nil {
			return
		}
		report(a.who, seen[0])
		if reads := b.listingReads.Swap(0); reads > 0 {
			fmt.Fprintf(out, "  %-16s%5d reads of the listing\n", "the backend", reads)
		}
		if a.traffic.command != nil {
			fmt.Fprintf(out, "  %-16s%5d%% busy\n", "the store", 100*kv.busy.Swap(0)/int64(time.Since(began)))
			report("the shop's GETs", seen[3])
		}
		report("customers", seen[1])
		report("checkouts", seen[2])
	}
	fmt.Fprintln(out, "\nThe end. An open dashboard keeps these results.\nTo protect your own service: headgate serve --policy policy.yaml --upstream URL\n"+
		"To protect your own Redis:   headgate serve --policy policy.yaml --kv-upstream URL")
}
