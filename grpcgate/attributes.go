package grpcgate

import (
	"context"
	"net/http"
	"strings"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/policy"
)

// attributes are those of one call. Each is read when a rule asks for it.
type attributes struct {
	ctx     context.Context
	method  string
	request any
	rules   *httprules.Rules
	custom  func(context.Context, any, string) (string, bool)
}

func (i *Interceptors) attributes(ctx context.Context, method string, request any) *attributes {
	rules := i.rules.For(i.gate.Policy())
	return &attributes{ctx: ctx, method: method, request: request, rules: rules, custom: i.options.Attributes}
}

func (a *attributes) Attribute(name string) (string, bool) {
	var sent policy.Sent
	a.Detail(name, &sent)
	return sent.First()
}

func (a *attributes) Detail(name string, into *policy.Sent) {
	if a.custom != nil {
		if value, ok := a.custom(a.ctx, a.request, name); ok {
			into.Add(value)
			return
		}
	}
	switch name {
	case "ip":
		if ip := a.ip(); ip != "" {
			into.Add(ip)
		}
	case "method":
		into.Add(http.MethodPost)
	case "path":
		into.Add(a.method)
		// grpc-go serves a method whose name lacks its first slash.
		if !strings.HasPrefix(a.method, "/") {
			into.Add("/" + a.method)
		}
	case "host", "header.host":
		a.readMetadata(":authority", into)
	case "grpc.service", "grpc.method":
		httprules.ReadRPC(a.method, name, into)
	default:
		if key, ok := strings.CutPrefix(name, "header."); ok {
			a.readMetadata(key, into)
		} else if cookie, ok := strings.CutPrefix(name, "cookie."); ok {
			httprules.ReadCookie(metadata.ValueFromIncomingContext(a.ctx, "cookie"), cookie, into)
		}
	}
}

func (a *attributes) readMetadata(key string, into *policy.Sent) {
	for _, value := range metadata.ValueFromIncomingContext(a.ctx, key) {
		into.Add(value)
	}
	if len(into.Values) > 1 {
		into.Ambiguous = httprules.Repeated
	}
}

func (a *attributes) ip() string {
	p, ok := peer.FromContext(a.ctx)
	if !ok || p.Addr == nil {
		return ""
	}
	address := httprules.UnixPeer
	if !httprules.IsUnix(p.Addr) {
		address = p.Addr.String()
	}
	if name := a.rules.ClientIPHeader(); name != "" {
		if client := a.rules.StatedIP(address, metadata.ValueFromIncomingContext(a.ctx, name)); client != "" {
			return client
		}
	}
	return a.rules.ClientIP(address, metadata.ValueFromIncomingContext(a.ctx, "x-forwarded-for"))
}
