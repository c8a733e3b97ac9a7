package storetest

import (
	"time"
	_ "time/tzdata" // for machines without zone files

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// monthly sets a rule of 100 a month.
func (s *story) monthly(zone string, keep bool) {
	s.rule = window(bucket.FixedWindow, 100, 30*day)
	s.rule.Months, s.rule.KeepUsage = 1, keep
	if zone == "" {
		return
	}
	var err error
	if s.rule.Zone, err = bucket.LoadZone(zone); err != nil {
		s.Fatal(err)
	}
}

func (s *story) endWindow() { s.now = time.UnixMicro(s.rule.WindowEnd(s.now.UnixMicro())) }

func (s *story) usage(used, previous float64) {
	s.Helper()
	quota := s.id.Quota
	s.id.Quota = store.WholeBucket
	if r := s.run(store.Op{Kind: store.Usage, Rule: s.rule}); r.State.Used != used || r.Previous != previous {
		s.Fatalf("at %v, the usage is %v after %v, want %v after %v", s.now.UTC(), r.State.Used, r.Previous, used, previous)
	}
	s.id.Quota = quota
}

var usageStories = map[string]func(*story){
	"months end at the zone's midnight": func(s *story) {
		s.monthly("America/New_York", false)
		s.now = time.Date(2032, time.January, 1, 0, 0, 0, 0, s.rule.Zone.Location())
		for range 13 {
			s.allowed(100)
			s.now = s.now.AddDate(0, 1, 0).Add(-time.Microsecond)
			s.denied(1)
			s.pass(time.Microsecond)
		}
	},
	"a new zone keeps the count until its own month ends": func(s *story) {
		s.monthly("", false)
		s.allowed(100)
		s.monthly("America/Los_Angeles", false)
		s.denied(1)
		s.now = time.Date(2030, time.February, 1, 7, 0, 0, 0, time.UTC)
		s.deniedFor(1, time.Hour)
		s.pass(time.Hour)
		s.allowed(100)
	},
	"the last window is kept through the next": func(s *story) {
		s.monthly("Asia/Tokyo", false)
		s.allowed(30)
		s.usage(30, 0)
		s.monthly("Asia/Tokyo", true)
		s.allowed(70)
		s.denied(1)
		s.endWindow()
		s.usage(0, 100)
		s.allowed(12)
		s.remaining(88)
		s.usage(12, 100)
		s.endWindow()
		s.usage(0, 12)
		s.allowed(1)
		s.usage(1, 12)
		s.endWindow()
		s.endWindow()
		s.usage(0, 0)
	},
	"late settlements correct the last window": func(s *story) {
		s.monthly("", true)
		s.allowed(50)
		admitted := s.now.UnixMicro()
		s.endWindow()
		s.change(bucket.Change{Refund: 20, RefundAt: admitted})
		s.allowed(5)
		s.change(bucket.Change{Refund: -2.5, RefundAt: admitted})
		s.usage(5, 32.5)
		s.endWindow()
		s.change(bucket.Change{Refund: -7, RefundAt: admitted})
		s.change(bucket.Change{Refund: -1, RefundAt: s.now.UnixMicro()})
		s.usage(1, 5)
	},
	"usage adds up the counts of all routes": func(s *story) {
		s.monthly("", true)
		useBoth := func() {
			s.id.Quota = store.OtherRoutes
			s.allowed(60)
			s.id.Quota = store.FirstOverride | store.ByRoute
			s.allowed(70)
		}
		useBoth()
		s.usage(130, 0)
		s.endWindow()
		useBoth()
		s.usage(130, 130)
		s.run(store.Op{Kind: store.Reset, Rule: s.rule})
		s.usage(0, 130)
		s.allowed(100)
	},
	"a sliding window's usage is that of the period up to now": func(s *story) {
		s.rule = window(bucket.SlidingWindow, 10, time.Minute)
		s.allowed(3)
		s.pass(40 * time.Second)
		s.allowed(4)
		s.usage(7, 0)
		s.pass(40 * time.Second)
		s.usage(4, 0)
	},
}
