// Package relay is the part of a Gate that serves only a front to which a gateway
// relays bodies on request, as Envoy does to its external processor. Here it stays
// out of the public API.
package relay

import "github.com/headgate-go/headgate/policy"

// Gate says which bodies are worth asking for, and hears whether they came. If they
// keep failing to, the limits that need them have a gap. Pass is headgate.Pass.
type Gate[Pass any] interface {
	// HoldsPlace reports whether the request has a place in a shedder.
	HoldsPlace(Pass) bool
	// PricesTransfer reports whether a limit will charge for the request's bytes or time.
	PricesTransfer(Pass) bool
	// SawBody says whether the request's body, which a rule reads, came.
	SawBody(request policy.Attributes, seen bool)
	// SawEnd says, before the request is settled, whether its response's end came.
	SawEnd(p Pass, seen bool)
}

// Holder is embedded in a headgate.Gate.
type Holder[Pass any] struct{ held Gate[Pass] }

// Hold returns a Holder of g.
func Hold[Pass any](g Gate[Pass]) Holder[Pass] { return Holder[Pass]{g} }

func (h Holder[Pass]) relay() Gate[Pass] { return h.held }

// Of returns this part of a headgate.Gate.
func Of[Pass any](gate interface{ relay() Gate[Pass] }) Gate[Pass] { return gate.relay() }
