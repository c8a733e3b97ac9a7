// Package httprules holds Headgate's rules of HTTP, so that every front reads a
// request and words an answer alike. It does no I/O and knows no server: a front
// describes its request as a [Request], and gives headers as [header.Fields].
// Package nethttp does that for net/http.
//
// In the order in which a request meets them:
//
//	request.go        the description, malformed requests, attributes
//	address.go        the client's address, behind trusted proxies
//	target.go         paths, query parameters and cookies
//	inspect.go        the body's fields, and a language model's tokens
//	cache_request.go  which requests may be cached, and which may share an answer
//	refusal.go        denials and errors; grpc.go words them for gRPC
//	model_errors.go   the same, for the APIs of language models
//	cors.go           what pages on other origins may read
//	response.go       the header of the backend's answer, and its reports of cost
//	ratelimit.go      rate limit headers and Retry-After
//	events.go         the first event of a stream
//	cache_control.go  which responses may be shared, and for how long
//	cache_stored.go   a stored response, and the answer to a conditional or range request
//
// Where servers read a request differently, it errs towards charging more and
// sharing less. It is no general HTTP cache: it stores only 200 and 404, never
// revalidates, and ignores a request's Cache-Control.
package httprules
