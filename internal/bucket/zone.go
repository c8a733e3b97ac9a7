package bucket

import (
	"fmt"
	"math"
	"sort"
	"sync"
	"time"
)

// Zone is a time zone, as a table of its offsets from UTC. It never changes.
type Zone struct {
	location *time.Location
	spans    []span // in order of time
}

// span is a stretch of time, up to the next span, in which a zone has one offset.
type span struct{ start, offset int64 }

// lastZoneYear is the year from which a zone keeps the offset that it then has.
const lastZoneYear = 2200

// zones has every zone that was loaded, by name, so the zone database bounds it.
// Equal rules then hold equal pointers.
var zones sync.Map

// LoadZone returns the zone with a name from the IANA database, such as Asia/Tokyo.
func LoadZone(name string) (*Zone, error) {
	if z, ok := zones.Load(name); ok {
		return z.(*Zone), nil
	}
	if name == "Local" || name == "localtime" {
		return nil, fmt.Errorf("the time zone %s may differ from node to node; name it, as in Europe/Paris", name)
	}
	location, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("unknown time zone %.64q; give its IANA name, with its capitals, as in Asia/Tokyo or America/New_York", name)
	}
	z, _ := zones.LoadOrStore(name, &Zone{location, spansOf(location)})
	return z.(*Zone), nil
}

func spansOf(location *time.Location) []span {
	at := time.Unix(0, 0).In(location)
	spans := []span{{math.MinInt64, offsetAt(at)}}
	for at.Year() < lastZoneYear {
		_, end := at.ZoneBounds()
		if end.IsZero() {
			break
		}
		if !end.After(at) {
			end = at.Add(24 * time.Hour) // ZoneBounds can stop short of a leap year's last day
		}
		at = end
		if offset := offsetAt(at); offset != spans[len(spans)-1].offset {
			spans = append(spans, span{at.UnixMicro(), offset})
		}
	}
	return spans
}

func offsetAt(t time.Time) int64 {
	_, seconds := t.Zone()
	return int64(seconds) * 1_000_000
}

// Location returns the zone as package time has it. A nil Zone is UTC.
func (z *Zone) Location() *time.Location {
	if z == nil {
		return time.UTC
	}
	return z.location
}

// MarshalBinary returns the zone's name, which is how it is stored.
func (z *Zone) MarshalBinary() ([]byte, error) { return []byte(z.Location().String()), nil }

// UnmarshalBinary loads the zone of that name.
func (z *Zone) UnmarshalBinary(name []byte) error {
	loaded, err := LoadZone(string(name))
	if err == nil {
		*z = *loaded
	}
	return err
}

// spanAt returns the index of the span that holds at.
func (z *Zone) spanAt(at int64) int {
	return sort.Search(len(z.spans), func(i int) bool { return z.spans[i].start > at }) - 1
}

// latestClock returns the latest time that the zone's clocks have shown by at. It
// stands still while an hour is repeated, so that a day never starts twice.
func (z *Zone) latestClock(at int64) int64 {
	i := z.spanAt(at)
	clock := at + z.spans[i].offset
	if i > 0 {
		clock = max(clock, z.spans[i].start-1+z.spans[i-1].offset)
	}
	return clock
}

// reaches returns when the zone's clocks first show that time, or skip it. The
// search starts at an instant before that.
func (z *Zone) reaches(clock, after int64) int64 {
	for i := z.spanAt(after); ; i++ {
		at := max(clock-z.spans[i].offset, z.spans[i].start)
		if i == len(z.spans)-1 || at < z.spans[i+1].start {
			return at
		}
	}
}

const (
	hour = 3600 * 1_000_000
	// largestShift is more than any zone has ever moved its clocks.
	largestShift = 48 * hour
)

// zonedWindow is Window for a rule with a Zone.
//
// A window longer than an hour follows the calendar, so a day can have 23 or 25
// hours. A shorter one comes again when its hour is repeated. Otherwise the last
// minute before the clocks go back would last for 61.
func (r *Rule) zonedWindow(at int64) (start, end int64) {
	z := r.Zone
	if r.Period > hour {
		start, end = r.utcWindow(z.latestClock(at))
		return z.reaches(start, at-(end-start)-largestShift), z.reaches(end, at)
	}
	i := z.spanAt(at)
	offset := z.spans[i].offset
	start, end = r.utcWindow(at + offset)
	start, end = max(start-offset, z.spans[i].start), end-offset
	if i+1 < len(z.spans) {
		end = min(end, z.spans[i+1].start)
	}
	return start, end
}
