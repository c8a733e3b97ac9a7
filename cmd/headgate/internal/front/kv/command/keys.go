package command

import (
	"slices"
	"strconv"
	"strings"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// keySpec finds a run of keys, as in Redis's "key specifications".
type keySpec struct {
	// The run begins at index, or else after keyword, for which the search begins there.
	index   int
	keyword string

	// If counted, the word at countAt says how many keys there are, from firstAt on.
	counted          bool
	countAt, firstAt int
	// Otherwise last is the offset of the last key or, if negative, counts from the
	// command's end. A divisor above one gives the keys only that part of the rest.
	last, divisor int
	step          int
}

func (i *Info) readKeySpecs(fields []resp.Value, movable bool) {
	specs := fields[keySpecsAt].Elements()
	first := int(fields[firstKeyAt].Int())
	last := int(fields[lastKeyAt].Int())
	switch {
	case movable && len(specs) == 0:
		i.askForKeys = true
	case movable:
		for _, spec := range specs {
			k, ok := readKeySpec(spec)
			i.askForKeys = i.askForKeys || !ok
			i.keys = append(i.keys, k)
		}
	case first > 0:
		if last > 0 {
			last -= first
		}
		i.keys = []keySpec{{index: first, last: last, step: max(int(fields[keyStepAt].Int()), 1)}}
	}
}

func readKeySpec(spec resp.Value) (k keySpec, ok bool) {
	begin := spec.Field("begin_search").Field("spec")
	find := spec.Field("find_keys").Field("spec")
	number := func(from resp.Value, name string) int { return int(from.Field(name).Int()) }
	k = keySpec{
		index:   number(begin, "index") + number(begin, "startfrom"),
		keyword: strings.ToUpper(begin.Field("keyword").Text()),
		counted: spec.Field("find_keys").Field("type").Text() == "keynum",
		countAt: number(find, "keynumidx"),
		firstAt: number(find, "firstkey"),
		last:    number(find, "lastkey"),
		divisor: number(find, "limit"),
		step:    number(find, "keystep"),
	}
	complete := !slices.Contains(spec.Field("flags").Strings(), "incomplete")
	return k, complete && k.index > 0 && k.step > 0 && k.countAt >= 0 && k.firstAt >= 0
}

// AppendKeys appends the keys of c, which are valid as long as its words. If
// only the store can find them, with COMMAND GETKEYS, ok is false. Then, and for
// an unknown command, it appends every argument, since any may be a key.
func (i *Info) AppendKeys(keys []string, c *resp.Command) (_ []string, ok bool) {
	if i.askForKeys || i.Unknown {
		return append(keys, c.Words()[1:]...), !i.askForKeys
	}
	for s := range i.keys {
		spec := &i.keys[s]
		if spec.keyword == "" {
			keys = spec.appendRun(keys, c, spec.index)
			continue
		}
		// An option such as STORE can be repeated, and then the last counts, so all are taken.
		for word := spec.index; word < c.Len(); word++ {
			if c.Is(word, spec.keyword) {
				keys = spec.appendRun(keys, c, word+1)
				if spec.last != 0 {
					break
				}
			}
		}
	}
	return keys, true
}

func (k *keySpec) appendRun(keys []string, c *resp.Command, start int) []string {
	first, last := k.bounds(c, start)
	for word := first; word <= last && word < c.Len(); word += k.step {
		keys = append(keys, c.Arg(word))
	}
	return keys
}

// bounds returns the positions of the first and the last key. The last is the lesser if there is none.
func (k *keySpec) bounds(c *resp.Command, start int) (first, last int) {
	first = start
	switch {
	case k.counted:
		count, _ := strconv.Atoi(c.Arg(first + k.countAt)) // the store refuses what is no number
		count = min(max(count, 0), c.Len())
		first += k.firstAt
		return first, first + (count-1)*k.step
	case k.last >= 0:
		return first, first + k.last
	case k.divisor > 1:
		return first, first + (c.Len()-first)/k.divisor + k.last
	}
	return first, c.Len() + k.last
}
