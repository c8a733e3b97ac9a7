package llm

import (
	"encoding/json"

	"github.com/headgate-go/headgate/limit"
)

// usageObject is the "usage" of any of the APIs.
type usageObject struct {
	// Chat Completions and Embeddings. The prompt includes what was cached.
	Prompt     *float64 `json:"prompt_tokens"`
	Completion *float64 `json:"completion_tokens"`
	Total      *float64 `json:"total_tokens"`
	// Responses and Messages. Only Messages reports cached input apart.
	Input      *float64 `json:"input_tokens"`
	Output     *float64 `json:"output_tokens"`
	CacheWrite *float64 `json:"cache_creation_input_tokens"`
	CacheRead  *float64 `json:"cache_read_input_tokens"`
}

// tally is what an answer has said so far. Every API reports running totals, so
// each count is the highest that was seen.
type tally struct {
	prompt, uncached, cacheWrite, cacheRead, output float64
	// seen estimates the output from the text that has streamed by.
	seen float64

	// reported means that some usage has come, and hasOutput that it was more than the
	// opening of an Anthropic stream. final means that no more will.
	reported, hasOutput, final bool
}

// input counts the cache once, though some gateways report both APIs' fields.
func (t *tally) input() float64 {
	return min(max(t.prompt, t.uncached+t.cacheWrite+t.cacheRead), limit.MaxAmount)
}

// add takes a usage object, and reports whether it has any count.
func (t *tally) add(object []byte) bool {
	var u usageObject
	_ = json.Unmarshal(object, &u) // A member of another type leaves the others readable.
	if u.Prompt == nil && u.Input == nil && u.Completion == nil && u.Output == nil {
		if u.Total == nil {
			return false
		}
		u.Prompt = u.Total // as some servers of embeddings report it
	}
	raise(&t.prompt, u.Prompt)
	raise(&t.uncached, u.Input)
	raise(&t.output, u.Completion)
	raise(&t.output, u.Output)
	if u.Prompt == nil {
		raise(&t.cacheWrite, u.CacheWrite)
		raise(&t.cacheRead, u.CacheRead)
	}
	t.reported = true
	return true
}

func raise(count, to *float64) {
	if to != nil && *to <= limit.MaxAmount {
		*count = max(*count, *to)
	}
}
