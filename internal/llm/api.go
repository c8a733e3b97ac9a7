package llm

import "strings"

// Endpoint is a kind of call to a model.
type Endpoint uint8

// The endpoints.
const (
	Unknown Endpoint = iota
	// Completions is OpenAI's Chat Completions, and the older Completions.
	Completions
	Responses
	Embeddings
	// Messages is Anthropic's.
	Messages
)

var endpointNames = [...]string{Completions: "completions", Responses: "responses", Embeddings: "embeddings", Messages: "messages"}

// EndpointOf goes by the last segment of a decoded path, since gateways and Azure
// put prefixes of their own before it. It takes the spellings that lenient routers do.
func EndpointOf(path string) Endpoint {
	path = strings.TrimRight(path, `/\`)
	last, _, _ := strings.Cut(path[strings.LastIndexAny(path, `/\`)+1:], ";")
	for e := Completions; e <= Messages; e++ {
		if strings.EqualFold(last, endpointNames[e]) {
			return e
		}
	}
	return Unknown
}
