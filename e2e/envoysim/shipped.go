package envoysim

import (
	"os"
	"testing"

	bootstrappb "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	filterpb "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3" // a typed_config
	managerpb "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3" // a typed_config
	"github.com/goccy/go-yaml"
	"google.golang.org/protobuf/encoding/protojson"
)

// Shipped returns the Config of a bootstrap file, whose first filter is ext_proc.
// The caller adds the addresses.
func Shipped(t testing.TB, path string) Config {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var (
		bootstrap bootstrappb.Bootstrap
		manager   managerpb.HttpConnectionManager
		filter    filterpb.ExternalProcessor
	)
	text, err := os.ReadFile(path)
	must(err)
	text, err = yaml.YAMLToJSON(text)
	must(err)
	must(protojson.Unmarshal(text, &bootstrap))
	listener := bootstrap.StaticResources.Listeners[0]
	must(listener.FilterChains[0].Filters[0].GetTypedConfig().UnmarshalTo(&manager))
	must(manager.HttpFilters[0].GetTypedConfig().UnmarshalTo(&filter))
	return Config{Filter: &filter, BufferLimit: int64(listener.PerConnectionBufferLimitBytes.GetValue())}
}
