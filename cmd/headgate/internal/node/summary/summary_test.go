package summary

import (
	"crypto/sha256"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func fingerprint(n int) (k limit.Key) {
	sum := sha256.Sum256(fmt.Append(nil, n))
	if err := k.UnmarshalText(fmt.Appendf(nil, "%x", sum[:16])); err != nil {
		panic(err)
	}
	return k
}

// everything has a value in each field. It is what testdata/summary-1 holds.
func everything() *Summary {
	load, reads := Load{Limit: 20, InFlight: 5, Queued: 2, LatencyRatio: 0.5}, Reads{Fetched: 1, Saved: 2, ShadowSaved: 3}
	counts := Counts{Allowed: 1, Shadow: 2, Limited: 3, Shed: 4, Failed: 5}
	return &Summary{
		At: noon, Release: "v1", Degraded: true, PolicyRefused: true,
		Limits:      []Limit{{Name: "a", Mode: policy.Enforce, Allowed: 1, Denied: 2, ShadowDenied: 3, Degraded: 4, Gaps: []Gap{{"key", "no key"}}}},
		Classes:     []Class{{Name: "low", Allowed: 1, Limited: 2, Shed: 3, Failed: 4}},
		Shedders:    []Shedder{{Name: "g", Mode: policy.Shadow, Active: true, ActiveNodes: 1, State: "state", Reason: "reason", Shed: 7, Load: load}},
		HotKeyRules: []HotKeyRule{{Name: "h", Mode: policy.Off, Hot: 1, Reads: reads, Separated: 4}},
		HotKeys:     []HotKey{{Rule: "h", Fingerprint: fingerprint(1), PerSecond: 9}},
		Backends:    []Backend{{Kind: Upstream, Name: "u", Address: "app:80", Up: 1, Down: 2, InFlight: 3, Requests: 4, Failures: 5}},
		Callers:     []Caller{{Limit: "a", Fingerprint: fingerprint(2), Reason: limit.RateLimited, Shadow: true, Denials: 6, LastDenied: noon, Rate: limit.Rate{N: 5, Per: time.Second}, Concurrent: 8}},
		Answered:    []Tag{7},
		Samples: []Sample{{
			Seq: 1, At: noon, Seconds: 1, Nodes: 1, Total: counts, Classes: map[string]Counts{"low": counts}, Limits: map[string]Counts{"a": counts},
			Shedder: &load, Groups: map[string]Load{"g": load}, Reads: reads, Marks: []string{"policy 1"},
		}},
	}
}

func roundTrip(t *testing.T, s *Summary, asked ...Tag) *Summary {
	t.Helper()
	data, err := new(Encoder).Encode(*s, asked)
	if err != nil || len(data) > MaxBytes {
		t.Fatalf("encoded %d bytes, %v", len(data), err)
	}
	read, err := Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	return read
}

func TestFormat1StillOpens(t *testing.T) {
	data, err := os.ReadFile("testdata/summary-1")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := Decode(data); err != nil || !reflect.DeepEqual(got, everything()) {
		t.Errorf("read %+v, %v", got, err)
	}
	if got := roundTrip(t, everything(), 7); !reflect.DeepEqual(got, everything()) {
		t.Errorf("wrote %+v", got)
	}
	if tag := TagOf("0123456789abcdef"); tag != 0x9245 {
		t.Errorf("the tag is now %#x, and nodes of different releases would miss each other's questions", tag)
	}
}

func TestALaterFormatDamageAndABombAreRefused(t *testing.T) {
	whole := new(Encoder).pack([]byte(`{"release": "v1"}`))
	bomb := new(Encoder).pack([]byte(`{"release": "` + strings.Repeat("a", 2*maxJSONBytes) + `"}`))
	for name, data := range map[string][]byte{"empty": nil, "later": append([]byte{2}, whole[1:]...), "cut": whole[:14], "bomb": bomb} {
		if _, err := Decode(data); err == nil {
			t.Errorf("%s: it was read", name)
		}
	}
}

func TestAHugePolicyIsCutToItsBusiestLimits(t *testing.T) {
	s := &Summary{Samples: []Sample{{Limits: map[string]Counts{}}}}
	for i := range 10_000 {
		name := fingerprint(i).String()
		s.Limits = append(s.Limits, Limit{Name: name, Denied: uint64(i)})
		s.Samples[0].Limits[name] = Counts{Limited: uint64(i)}
	}
	got := roundTrip(t, s)
	if !got.Truncated || got.Limits[0].Denied != 9999 || got.Samples[0].Limits[got.Limits[0].Name].Limited != 9999 {
		t.Errorf("kept %d limits, the first %+v; truncated: %v", len(got.Limits), got.Limits[0], got.Truncated)
	}
	if len(s.Limits) != 10_000 || len(s.Samples[0].Limits) != 10_000 || s.Limits[0].Denied != 0 {
		t.Error("the original was changed")
	}
}

func TestASummaryKeepsEachLimitsLeadersAndWhoeverIsAskedFor(t *testing.T) {
	s := new(Summary)
	for i := range 1000 {
		s.Callers = append(s.Callers, Caller{Limit: "crowded", Fingerprint: fingerprint(i), Denials: uint64(2000 - i)})
	}
	s.Callers[999].Limit = "quiet"
	got := roundTrip(t, s, TagOf(fingerprint(700).String()))
	for caller, want := range map[int]bool{0: true, maxCallers - 1: true, maxCallers: false, 700: true, 999: true} {
		if kept := slices.ContainsFunc(got.Callers, func(c Caller) bool { return c.Fingerprint == fingerprint(caller) }); kept != want {
			t.Errorf("caller %d kept: %v", caller, kept)
		}
	}
	if !got.MoreCallers {
		t.Error("it does not say that there are more")
	}
}

func TestMergeAddsCountsAndTakesNothingPresentFromALateNode(t *testing.T) {
	calm := everything()
	calm.Shedders[0] = Shedder{Name: "g", State: "calm", Load: Load{Limit: 30, LatencyRatio: 1}}
	got := Merge([]*Summary{calm, everything(), everything().CountsOnly()})

	if l := got.Limits; len(l) != 1 || l[0].Denied != 6 || len(l[0].Gaps) != 1 || got.Classes[0].Failed != 12 {
		t.Errorf("limits %+v, classes %+v", l, got.Classes)
	}
	if s := got.Shedders[0]; s.State != "state" || s.ActiveNodes != 1 || s.Shed != 14 || s.Load != (Load{50, 5, 2, 0.5}) {
		t.Errorf("shedder %+v", s)
	}
	if b := got.Backends[0]; b.Down != 4 || b.Requests != 12 || got.HotKeys[0].PerSecond != 18 {
		t.Errorf("backend %+v, hot keys %+v", b, got.HotKeys)
	}
}

func TestACallerSpreadOverNodesOutranksOneOnASingleNode(t *testing.T) {
	denied := func(caller int, denials uint64, ago time.Duration) Caller {
		return Caller{Limit: "a", Fingerprint: fingerprint(caller), Denials: denials, LastDenied: noon.Add(-ago)}
	}
	got := MergeCallers([]*Summary{
		(&Summary{Callers: []Caller{denied(1, 10, 0), denied(2, 6, time.Minute)}}).From("first"),
		(&Summary{Callers: []Caller{denied(3, 99, time.Hour), denied(2, 6, time.Second)}}).From("second"),
	}, noon.Add(-CallerWindow))
	if len(got) != 2 || got[0].Denials != 12 || got[0].Node != "second" || got[0].LastDenied != noon.Add(-time.Second) {
		t.Errorf("merged %+v", got)
	}
}
