// Package e2e tests Headgate from outside, by running its binary. It is a module
// of its own so that programs which import Headgate do not depend on Kubernetes,
// a browser driver, Toxiproxy or an OpenAPI validator.
//
//	.        headgate serve and envoy: the proxy, fleets, state, faults and gateways
//	api      the decision API, held to docs/openapi.yaml
//	browser  the dashboard and replay's report, in Chromium
//	ctl      headgate ctl
//	deploy   the files in deploy/, and the pages on running a fleet
//	extproc  the external processor, behind the stand-in for Envoy in envoysim
//	xds      headgate envoy, as Envoy Gateway runs it
//
// Tests that need more than Redis, or minutes of real time, have a build tag
// with a make target: gateways, servers, tools, chaos and soak.
package e2e
