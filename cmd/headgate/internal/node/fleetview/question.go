package fleetview

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
)

// A summary has room only for a node's most denied callers. To find another, a node
// leaves a question in Redis: a list of tags, of two bytes each. Heartbeats take it to
// every node, whose next summaries include the callers with those tags.

const (
	maxTags = 32
	// A node asks for askFor after a search, and the others answer for answerFor,
	// which outlasts another node's question taking the place of the first.
	askFor, answerFor = 3 * time.Second, 15 * time.Second
)

// tags holds when each tag stops being wanted.
type tags map[summary.Tag]time.Time

// add makes room by dropping the tag that would end first.
func (t tags) add(tag summary.Tag, life time.Duration) (isNew bool) {
	wanted := t.wanted()
	isNew = !slices.Contains(wanted, tag)
	if isNew && len(wanted) >= maxTags {
		delete(t, slices.MinFunc(wanted, func(a, b summary.Tag) int { return t[a].Compare(t[b]) }))
	}
	t[tag] = time.Now().Add(life)
	return isNew
}

func (t tags) wanted() []summary.Tag {
	maps.DeleteFunc(t, func(_ summary.Tag, end time.Time) bool { return time.Now().After(end) })
	return slices.Sorted(maps.Keys(t))
}

// Ask has the nodes tell of the callers with the given tags, and returns how many
// that may know of one have yet to answer. Look again in a second or two.
func (v *View) Ask(f Fleet, wanted []summary.Tag) (waiting int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, n := range f.Nodes {
		if n.Summary == nil || !n.Summary.MoreCallers && len(n.Summary.Answered) == 0 {
			continue
		}
		answered := true
		for _, tag := range wanted {
			v.asking.add(tag, askFor)
			answered = answered && slices.Contains(n.Summary.Answered, tag)
		}
		if n.Summary.MoreCallers && !answered && !n.Late {
			waiting++
		}
	}
	return waiting
}

// question returns what this node has to ask, or nil.
func (v *View) question() (question []byte) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, tag := range v.asking.wanted() {
		question = binary.BigEndian.AppendUint16(question, uint16(tag))
	}
	return question
}

// hear takes the question in Redis. It returns the tags to answer, and whether any is new.
func (v *View) hear(question []byte) (asked []summary.Tag, news bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for i := 0; i+2 <= min(len(question), 2*maxTags); i += 2 {
		news = v.heard.add(summary.Tag(binary.BigEndian.Uint16(question[i:])), answerFor) || news
	}
	return v.heard.wanted(), news
}
