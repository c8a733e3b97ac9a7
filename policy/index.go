package policy

import (
	"math"
	"net/netip"
	"slices"
	"strings"
)

// maxScan is the most rules or patterns that are simply tried in turn. Trying
// that many costs about as much as a look-up and a sort.
const maxScan = 6

// index narrows a long list of rules or patterns to the few that could match a
// request, so that the cost of a request does not follow the length of the list.
//
// Each item is filed under anchors: facts about one attribute, such as "its
// second segment is users", of which at least one is true whenever the item
// matches. A request is probed once for each form of fact in use.
type index struct {
	probes []probeTable
	always []int32 // the items that have no anchor, in order
	all    []int32 // every item, in order
}

// anchor is the fact that a probe yields text.
type anchor struct {
	probe probe
	text  string
}

// probe takes one part of an attribute's value.
type probe struct {
	attribute *attribute
	part      part
	n         int
}

type part uint8

const (
	partWhole   part = iota
	partDigest       // its SHA-256
	partNetwork      // the first n bits of an address
	partHead         // a path up to the end of segment n
	partSegment      // segment n alone
	partPrefix       // the first n bytes
	partSuffix       // the last n bytes
)

type probeTable struct {
	probe
	items map[string][]int32
}

// newIndex indexes items that each need all of their entries to hold.
func newIndex(items [][]*entry) index {
	x := index{all: make([]int32, len(items))}
	for i := range x.all {
		x.all[i] = int32(i)
	}
	if len(items) <= maxScan {
		x.always = x.all
		return x
	}
	frequency := map[anchor]int{}
	for _, e := range slices.Concat(items...) {
		for i := range e.patterns {
			for _, a := range e.patterns[i].anchors(e.attribute) {
				frequency[a]++
			}
		}
	}
	tables := map[probe]map[string][]int32{}
	for i, entries := range items {
		anchors := rarestAnchors(entries, frequency)
		if anchors == nil {
			x.always = append(x.always, int32(i))
		}
		for _, a := range anchors {
			if tables[a.probe] == nil {
				tables[a.probe] = map[string][]int32{}
				x.probes = append(x.probes, probeTable{a.probe, tables[a.probe]})
			}
			tables[a.probe][a.text] = append(tables[a.probe][a.text], int32(i))
		}
	}
	return x
}

// rarestAnchors picks the entry that best sets an item apart from the others,
// and returns an anchor for each of its patterns.
func rarestAnchors(entries []*entry, frequency map[anchor]int) (best []anchor) {
	least := math.MaxInt
	for _, e := range entries {
		if e.ifAbsent[Unavailable] != no {
			continue // It may hold with no value to probe.
		}
		var chosen []anchor
		worst := 0
		for i := range e.patterns {
			options := e.patterns[i].anchors(e.attribute)
			if len(options) == 0 {
				worst = math.MaxInt
				break
			}
			a := slices.MinFunc(options, func(a, b anchor) int { return frequency[a] - frequency[b] })
			chosen = append(chosen, a)
			worst = max(worst, frequency[a])
		}
		if worst < least {
			best, least = chosen, worst
		}
	}
	return best
}

// anchors returns facts that each hold for every value that may fit p. Those
// that need the fewest distinct probes come first.
func (p *pattern) anchors(a *attribute) []anchor {
	switch {
	case p.digest != "":
		return []anchor{{probe{a, partDigest, 0}, p.digest}}
	case p.network.IsValid():
		return []anchor{{probe{a, partNetwork, p.network.Bits()}, new(scratch).network(p.network.Addr(), p.network.Bits())}}
	case p.glob == nil:
		return []anchor{{probe{a, partWhole, 0}, p.foldedLiteral}}
	}
	var anchors []anchor
	if a.kind == kindPath {
		captured := false
		for n, segment := range strings.Split(p.foldedLiteral, "/") {
			if strings.Contains(segment, "*") {
				break
			}
			switch {
			case segment == "":
			case segment[0] == '{':
				captured = true
			case captured:
				anchors = append(anchors, anchor{probe{a, partSegment, n}, segment})
			default:
				_, end := segmentBounds(p.foldedLiteral, n)
				anchors = append(anchors, anchor{probe{a, partHead, n}, p.foldedLiteral[:end]})
			}
		}
	}
	if first := p.foldedGlob[0]; len(first) > 0 && first[0].literal != "" {
		anchors = append(anchors, anchor{probe{a, partPrefix, len(first[0].literal)}, first[0].literal})
	}
	if last := p.foldedGlob[len(p.glob)-1]; len(last) > 0 && last[len(last)-1].literal != "" {
		suffix := last[len(last)-1].literal
		anchors = append(anchors, anchor{probe{a, partSuffix, len(suffix)}, suffix})
	}
	return anchors
}

// candidates returns, in order, the items that could match.
func (x *index) candidates(r *request) []int32 {
	if len(x.probes) == 0 {
		return x.always
	}
	return x.search(r)
}

func (x *index) search(r *request) []int32 {
	// Fetching a capture searches another index, so fetch before using the shared list.
	for i := range x.probes {
		r.value(x.probes[i].attribute)
	}
	start := len(r.candidates)
	for i := range x.probes {
		t := &x.probes[i]
		v := r.value(t.attribute)
		if v.overflow {
			return x.all
		}
		if v.present {
			r.candidates = append(r.candidates, t.items[t.take(r, &v.reading)]...)
		}
		for j := range v.others {
			r.candidates = append(r.candidates, t.items[t.take(r, &v.others[j])]...)
			// Many readings may find the same items.
			if found := r.candidates[start:]; len(found) > len(x.all) {
				slices.Sort(found)
				r.candidates = r.candidates[:start+len(slices.Compact(found))]
			}
		}
	}
	r.candidates = append(r.candidates, x.always...)
	found := r.candidates[start:]
	slices.Sort(found)
	return slices.Compact(found)
}

// take may return anything for a reading that lacks the part: a needless
// candidate is harmless.
func (p probe) take(r *request, x *reading) string {
	text := x.folded()
	switch p.part {
	case partDigest:
		return r.digest(x)
	case partNetwork:
		return r.scratch.network(x.address(), p.n)
	case partHead:
		_, end := segmentBounds(text, p.n)
		return text[:end]
	case partSegment:
		start, end := segmentBounds(text, p.n)
		return text[start:end]
	case partPrefix:
		return text[:min(p.n, len(text))]
	case partSuffix:
		return text[max(len(text)-p.n, 0):]
	}
	return text
}

// segmentBounds returns where the text after a path's nth slash lies, or zeros.
func segmentBounds(path string, n int) (start, end int) {
	for range n {
		i := strings.IndexByte(path[start:], '/')
		if i < 0 {
			return 0, 0
		}
		start += i + 1
	}
	segment, _, _ := strings.Cut(path[start:], "/")
	return start, start + len(segment)
}

// network returns the bytes of the network of so many bits that addr lies in.
func (b *scratch) network(addr netip.Addr, bits int) string {
	start := len(*b)
	*b, _ = netip.PrefixFrom(addr, bits).Masked().Addr().AppendBinary(*b)
	return b.since(start)
}
