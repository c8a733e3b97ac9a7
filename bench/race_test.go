package bench

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

var rounds = flag.Int("rounds", 7, "turns that each contender takes, after one to warm up")

// A metric is a column of a table.
type metric string

const (
	nanos       metric = "ns"
	allocations metric = "allocs"
	keyBytes    metric = "B/key"
	perSecond   metric = "decisions/s"
	redisCPU    metric = "Redis CPU µs"
	serverCPU   metric = "server CPU µs"
	totalCPU    metric = "all CPU µs"
	p99         metric = "p99 ms"
)

// figures are what one turn measured. Costs are for one decision.
type figures map[metric]float64

// A contender does the same work as the others each time that it takes a turn.
type contender struct {
	name string
	turn func() figures
}

// A race is the figures of every turn, by contender and then by round.
type race struct {
	names []string
	turns map[string][]figures
}

// run lets the contenders take turns, each round led by another, and prints the
// metrics given.
func run(b *testing.B, metrics []metric, contenders ...contender) race {
	for _, c := range contenders {
		c.turn() // to warm up
	}
	return runRounds(b, *rounds, metrics, contenders...)
}

// runRounds is run for contenders whose turns warm themselves up.
func runRounds(b *testing.B, rounds int, metrics []metric, contenders ...contender) race {
	r := race{turns: map[string][]figures{}}
	for _, c := range contenders {
		r.names = append(r.names, c.name)
	}
	for round := range rounds {
		for i := range contenders {
			c := contenders[(round+i)%len(contenders)]
			runtime.GC() // or one contender would pay for another's garbage
			r.turns[c.name] = append(r.turns[c.name], c.turn())
		}
	}
	r.print(b, metrics)
	return r
}

func (r race) print(b *testing.B, metrics []metric) {
	b.ReportMetric(0, "ns/op") // the time of a whole race means nothing
	fmt.Printf("\n%s\n", b.Name())
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	defer w.Flush()
	for _, m := range metrics {
		fmt.Fprintf(w, "\t%s", m)
	}
	for _, name := range r.names {
		fmt.Fprintf(w, "\n  %s", name)
		for _, m := range metrics {
			fmt.Fprintf(w, "\t%s", r.series(name, m))
		}
	}
	fmt.Fprintln(w)
}

func (r race) series(name string, m metric) (s series) {
	for _, f := range r.turns[name] {
		s = append(s, f[m])
	}
	return s
}

// ratio divides one contender's figures by another's, round by round.
func (r race) ratio(m metric, above, below string) series {
	s := r.series(above, m)
	for i, v := range r.series(below, m) {
		s[i] /= v
	}
	return s
}

// least returns whichever of the names has the lowest median.
func (r race) least(m metric, names ...string) string {
	return slices.MinFunc(names, func(a, b string) int {
		return cmp.Compare(r.series(a, m).median(), r.series(b, m).median())
	})
}

// atLeast and atMost print a ratio beside its target. A miss fails nothing,
// because it may be the machine's.
func (r race) atLeast(target float64, m metric, above, below string) {
	s := r.ratio(m, above, below)
	fmt.Printf("  %s, %s / %s: %s; target at least %.3g, %s\n", m, above, below, s, target, verdict(s.median() >= target))
}

func (r race) atMost(target float64, m metric, above, below string) {
	s := r.ratio(m, above, below)
	fmt.Printf("  %s, %s / %s: %s; target at most %.3g, %s\n", m, above, below, s, target, verdict(s.median() <= target))
}

// within prints one contender's own figure beside its target.
func (r race) within(target float64, m metric, name string) {
	s := r.series(name, m)
	fmt.Printf("  %s, %s: %s; target at most %.3g, %s\n", m, name, s, target, verdict(s.median() <= target))
}

// report prints a ratio that has no target.
func (r race) report(m metric, above, below string) {
	fmt.Printf("  %s, %s / %s: %s\n", m, above, below, r.ratio(m, above, below))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// A series has one figure from each round.
type series []float64

func (s series) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)]
}

func (s series) median() float64 { return s.quantile(0.5) }

// String gives the median, and half the range of the middle half as its spread.
func (s series) String() string {
	median := s.median()
	if median < 0.005 {
		return "0"
	}
	text := fmt.Sprintf("%.3g", median)
	if median >= 999.5 {
		text = humanize.Comma(int64(median + 0.5))
	}
	return fmt.Sprintf("%s ±%.0f%%", text, 50*(s.quantile(0.75)-s.quantile(0.25))/median)
}
