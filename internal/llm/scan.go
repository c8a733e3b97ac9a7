package llm

import "bytes"

const (
	// maxUsage bounds the text of a usage object, which has a few hundred bytes.
	maxUsage = 64 << 10
	// maxName and maxDepth cover every name that the scanner looks for.
	maxName  = 20
	maxDepth = 8
)

// name is a member's name, as far as it matters.
type name uint8

const (
	otherName name = iota
	usageName
	responseName // holds the usage in a Responses stream
	messageName  // holds the first usage in a Messages stream
	choicesName
	deltaName
	textName
	outputName // any other name under which a delta has the model's output
)

var names = map[string]name{
	"usage": usageName, "response": responseName, "message": messageName, "choices": choicesName,
	"delta": deltaName, "text": textName,
	"content": outputName, "arguments": outputName, "refusal": outputName, "reasoning": outputName,
	"reasoning_content": outputName, "thinking": outputName, "partial_json": outputName,
}

// document is what one JSON document holds: a whole answer, or one event.
type document struct {
	// hasUsage means any usage, and opening that it was that of an Anthropic stream's start.
	hasUsage, opening bool
	hasChoice         bool
	// outputBytes is the length of the text in its deltas.
	outputBytes int
}

// scanner finds usage in JSON that comes in pieces, in constant memory. It follows
// only strings and nesting, and does not validate. Text that the model wrote is
// inside a string or deeper down, so it cannot pass for usage.
type scanner struct {
	tally *tally
	document

	depth int
	// path has the name of the member being read in each open object, from depth 1.
	path [maxDepth + 1]name

	inString, escaped bool
	// text is the start of the last string, which is a name if a colon follows.
	text   []byte
	length int
	// isValue means that the string follows a colon.
	isValue bool

	// usage is the text of the usage object that is open at usageDepth, unless that is zero.
	usage      []byte
	usageDepth int
}

// reset prepares for the next document.
func (s *scanner) reset() { *s = scanner{tally: s.tally, text: s.text[:0], usage: s.usage[:0]} }

func (s *scanner) write(p []byte) {
	for len(p) > 0 {
		if s.inString {
			n := s.readString(p)
			s.keep(p[:n])
			p = p[n:]
		} else {
			s.keep(p[:1])
			s.readSyntax(p[0])
			p = p[1:]
		}
	}
}

// keep adds to the usage object, if one is open.
func (s *scanner) keep(p []byte) {
	if s.usageDepth > 0 {
		s.usage = append(s.usage, p[:min(len(p), maxUsage-len(s.usage))]...)
	}
}

// readString reads up to the next quote or backslash, and returns how much that was.
func (s *scanner) readString(p []byte) int {
	if s.escaped {
		s.escaped = false
		s.addText(p[:1])
		return 1
	}
	end := bytes.IndexAny(p, `"\`)
	if end < 0 {
		s.addText(p)
		return len(p)
	}
	s.addText(p[:end])
	s.escaped = p[end] == '\\'
	s.inString = s.escaped
	if !s.inString && s.isValue && s.isOutput() {
		s.outputBytes += s.length
	}
	return end + 1
}

func (s *scanner) addText(p []byte) {
	s.length += len(p)
	s.text = append(s.text, p[:min(len(p), maxName+1-len(s.text))]...)
}

func (s *scanner) readSyntax(c byte) {
	switch c {
	case '"':
		s.inString = true
		s.text = s.text[:0]
		s.length = 0
	case ':':
		s.isValue = true
		s.setName(names[string(s.text)])
	case ',':
		s.isValue = false
	case '{', '[':
		s.open(c)
	case '}', ']':
		s.close()
	}
}

func (s *scanner) setName(n name) {
	if s.depth <= maxDepth {
		s.path[s.depth] = n
	}
}

func (s *scanner) open(bracket byte) {
	if bracket == '{' && s.usageDepth == 0 && s.isUsage() {
		s.usage = append(s.usage[:0], bracket)
		s.usageDepth = s.depth + 1
	}
	s.hasChoice = s.hasChoice || s.depth == 2 && s.path[1] == choicesName
	s.depth++
	s.isValue = false
	s.setName(otherName)
}

func (s *scanner) close() {
	if s.depth == 0 {
		return
	}
	if s.depth == s.usageDepth {
		s.usageDepth = 0
		if s.tally.add(s.usage) {
			s.hasUsage = true
			s.opening = s.path[1] == messageName
		}
	}
	s.depth--
}

func (s *scanner) isUsage() bool {
	nested := s.depth == 2 && (s.path[1] == responseName || s.path[1] == messageName)
	return (s.depth == 1 || nested) && s.path[s.depth] == usageName
}

// isOutput reports whether the current member is text that a stream adds to the output.
func (s *scanner) isOutput() bool {
	if s.depth > maxDepth {
		return false
	}
	switch s.path[s.depth] {
	case deltaName:
		return s.depth == 1
	case textName, outputName:
		return s.path[1] == deltaName || s.path[1] == choicesName && (s.depth == 3 || s.path[3] == deltaName)
	}
	return false
}
