package bucket

import (
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"
)

func zoned(t interface{ Fatal(...any) }, name string, period time.Duration, months uint8) Rule {
	z, err := LoadZone(name)
	if err != nil {
		t.Fatal(err)
	}
	return Rule{Algorithm: FixedWindow, Period: period.Microseconds(), Months: months, Zone: z}
}

func TestWindowsFollowTheZonesClocks(t *testing.T) {
	const day = 24 * time.Hour
	for _, row := range []struct {
		what, zone     string
		period         time.Duration
		months         uint8
		at, start, end string
	}{
		{"a month", "Asia/Tokyo", 30 * day, 1, "2030-01-31T15:00:00Z", "2030-02-01T00:00:00+09:00", "2030-03-01T00:00:00+09:00"},
		{"a month with a change", "Europe/Paris", 30 * day, 1, "2030-03-31T21:59:59Z", "2030-03-01T00:00:00+01:00", "2030-04-01T00:00:00+02:00"},
		{"a leap year's last day", "America/New_York", 365 * day, 12, "2040-12-31T23:00:00Z", "2040-01-01T00:00:00-05:00", "2041-01-01T00:00:00-05:00"},
		{"23 hours", "America/New_York", day, 0, "2030-03-10T12:00:00Z", "2030-03-10T00:00:00-05:00", "2030-03-11T00:00:00-04:00"},
		{"25 hours", "America/New_York", day, 0, "2030-11-03T12:00:00Z", "2030-11-03T00:00:00-04:00", "2030-11-04T00:00:00-05:00"},
		{"no midnight", "America/Sao_Paulo", day, 0, "2018-11-04T12:00:00Z", "2018-11-04T01:00:00-02:00", "2018-11-05T00:00:00-02:00"},
		{"two midnights", "America/Havana", day, 0, "2023-11-05T05:30:00Z", "2023-11-05T00:00:00-04:00", "2023-11-06T00:00:00-05:00"},
		{"back into yesterday", "America/St_Johns", day, 0, "2009-11-01T03:00:00Z", "2009-11-01T00:00:00-02:30", "2009-11-02T00:00:00-03:30"},
		{"a skipped day", "Pacific/Apia", day, 0, "2011-12-29T23:00:00Z", "2011-12-29T00:00:00-10:00", "2011-12-31T00:00:00+14:00"},
		{"an odd offset", "Asia/Kathmandu", time.Hour, 0, "2030-01-01T00:00:00Z", "2030-01-01T05:00:00+05:45", "2030-01-01T06:00:00+05:45"},
		{"a repeated minute", "America/New_York", time.Minute, 0, "2030-11-03T06:10:30Z", "2030-11-03T01:10:00-05:00", "2030-11-03T01:11:00-05:00"},
	} {
		parse := func(text string) int64 {
			at, err := time.Parse(time.RFC3339, text)
			if err != nil {
				t.Fatal(err)
			}
			return at.UnixMicro()
		}
		r := zoned(t, row.zone, row.period, row.months)
		if start, end := r.Window(parse(row.at)); start != parse(row.start) || end != parse(row.end) {
			t.Errorf("%s: from %v to %v", row.what, time.UnixMicro(start).In(r.Zone.location), time.UnixMicro(end).In(r.Zone.location))
		}
	}
}

func TestEachInstantNearAChangeOfClocksIsInOneWindow(t *testing.T) {
	names := []string{"America/St_Johns", "America/Havana", "Australia/Lord_Howe", "Pacific/Apia", "Africa/Casablanca", "Antarctica/Troll", "Europe/Dublin"}
	periods := []time.Duration{time.Second, 7 * time.Minute, time.Hour, 90 * time.Minute, 6 * time.Hour, 24 * time.Hour, 7 * 24 * time.Hour}
	rapid.Check(t, func(t *rapid.T) {
		r := zoned(t, rapid.SampledFrom(names).Draw(t, "zone"), rapid.SampledFrom(periods).Draw(t, "period"), 0)
		change := rapid.SampledFrom(r.Zone.spans[1:]).Draw(t, "change")
		at := change.start + rapid.Int64Range(-200, 200).Draw(t, "minutes")*60e6
		if want := offsetAt(time.UnixMicro(at).In(r.Zone.location)); r.Zone.spans[r.Zone.spanAt(at)].offset != want {
			t.Fatalf("the offset at %d is not %d", at, want)
		}
		start, end := r.Window(at)
		next, _ := r.Window(end)
		if at < start || at >= end || r.WindowEnd(start-1) != start || r.WindowEnd(start) != end || r.WindowEnd(end-1) != end || next != end {
			t.Fatalf("%d is in the window from %d to %d, which its neighbours contradict", at, start, end)
		}
	})
}
