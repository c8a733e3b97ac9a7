//go:build tools

package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// helm runs a command on the chart, and leaves the user's own Helm files alone.
func helm(t *testing.T, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "helm", append(args, nodetest.Path(t, "deploy/helm/headgate"))...)
	cmd.Env = append(os.Environ(), "HOME="+t.TempDir(), "KUBECONFIG="+os.DevNull)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func render(t *testing.T, args ...string) (objects []runtime.Object) {
	t.Helper()
	out, err := helm(t, append([]string{"template", "edge"}, args...)...)
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for document := range strings.SplitSeq(strings.TrimPrefix(out, "---\n"), "\n---\n") {
		object, err := decode(t, document)
		if err != nil {
			t.Fatalf("%v in\n%s", err, document)
		}
		objects = append(objects, object)
	}
	return objects
}

func TestThePlainManifestsAreTheCharts(t *testing.T) {
	if out, err := helm(t, "lint", "--strict"); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), nodetest.Path(t, "scripts/manifests.sh"), dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, name := range found(t, `(?m)^  - (\S+\.yaml)$`, nodetest.ReadFile(t, "deploy/kubernetes/kustomization.yaml")) {
		if generated, _ := os.ReadFile(filepath.Join(dir, name)); string(generated) != nodetest.ReadFile(t, "deploy/kubernetes/"+name) {
			t.Errorf("%s is out of date; run make manifests", name)
		}
	}
}

func TestTheChartRunsEachFront(t *testing.T) {
	for name, c := range map[string]struct {
		values string
		ports  []string
	}{
		"envoy": {"api.enabled=false", []string{"grpc"}},
		"proxy": {"api.enabled=false,envoy.enabled=false,proxy.enabled=true,proxy.upstreams={http://a:80,http://b:80}", []string{"proxy"}},
		"kv":    {"api.enabled=false,envoy.enabled=false,kv.enabled=true,kv.upstream=redis://store:6379", []string{"kv"}},
		"all": {
			"proxy.enabled=true,proxy.upstreams={http://a:80},kv.enabled=true,accessLog=true,podAnnotations.a=b,nodeSelector.a=b," +
				"extraArgs={--max-keys=5},extraEnv[0].name=OTEL_SERVICE_NAME,extraEnv[0].value=edge,imagePullSecrets[0].name=a",
			[]string{"proxy", "api", "grpc", "kv"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			objects := render(t, "--set", c.values)
			checkPointAtThePods(t, objects)
			serveWith(t, first[*apps.Deployment](t, objects).Spec.Template.Spec.Containers[0].Args)
			var served []string
			for _, port := range first[*core.Service](t, objects).Spec.Ports {
				served = append(served, port.Name)
			}
			if !slices.Equal(served, c.ports) {
				t.Errorf("the service has the ports %v", served)
			}
			for _, rule := range first[*networking.NetworkPolicy](t, objects).Spec.Ingress {
				if port := rule.Ports[0].Port.StrVal; (len(rule.From) == 0) != (port == "proxy") {
					t.Errorf("the port %s is open to %v", port, rule.From)
				}
			}
		})
	}
}

func TestTheChartKeepsAPolicyAsItWasSaved(t *testing.T) {
	for _, policy := range []string{
		"limits:\n  - {name: a, rate: 1/s, match: {header.x: '{{ .Values }}'}}\n",
		"\ufefflimits:\r\n  - name: é\r\n    rate: 1/s",
		"\n  limits:\n    - {name: a, rate: 1/s} \n\n",
		`{"limits": [{"name": "a", "rate": "1/s"}, {"name": "a line that is long enough to be folded", "rate": "1/s"}]}`,
	} {
		file := filepath.Join(t.TempDir(), "policy.yaml")
		check(t, os.WriteFile(file, []byte(policy), 0o600))
		if got := first[*core.ConfigMap](t, render(t, "--set-file", "policy="+file)).Data["policy.yaml"]; got != policy {
			t.Errorf("%q became %q", policy, got)
		}
	}
}

func TestTheChartRefusesValuesThatWouldProtectNothing(t *testing.T) {
	for values, want := range map[string]string{
		"proxy.enabled=true":                    "proxy.upstreams",
		"proxy.upstreams={http://a:80}":         "proxy.enabled",
		"kv.upstream=redis://store":             "kv.enabled",
		"api.enabled=false,envoy.enabled=false": "at least one",
		"proxy.upstream=http://a:80":            "upstream",
		"replicas=0":                            "replicas",
	} {
		if out, err := helm(t, "template", "--set", values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: %v, %.200s", values, err, out)
		}
	}
}
