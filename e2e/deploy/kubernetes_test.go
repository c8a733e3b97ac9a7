package deploy

import (
	"fmt"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	apps "k8s.io/api/apps/v1"
	autoscaling "k8s.io/api/autoscaling/v2"
	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	disruption "k8s.io/api/policy/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// decode refuses unknown and repeated fields, as an API server does.
func decode(t *testing.T, document string) (runtime.Object, error) {
	t.Helper()
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(apps.AddToScheme, autoscaling.AddToScheme, core.AddToScheme, networking.AddToScheme, disruption.AddToScheme)
	check(t, groups.AddToScheme(scheme))
	return runtime.Decode(serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer(), []byte(document))
}

// manifests decodes what the kustomization lists, which must be every other file.
func manifests(t *testing.T) (objects []runtime.Object) {
	t.Helper()
	listed := found(t, `(?m)^  - (\S+\.yaml)$`, nodetest.ReadFile(t, "deploy/kubernetes/kustomization.yaml"))
	if files, _ := filepath.Glob(nodetest.Path(t, "deploy/kubernetes/*")); len(files) != len(listed)+1 {
		t.Errorf("the kustomization lists %v, of %v", listed, files)
	}
	for _, name := range listed {
		for document := range strings.SplitSeq(nodetest.ReadFile(t, "deploy/kubernetes/"+name), "\n---\n") {
			object, err := decode(t, document)
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			objects = append(objects, object)
		}
	}
	return objects
}

func first[T runtime.Object](t *testing.T, objects []runtime.Object) (object T) {
	t.Helper()
	for _, o := range objects {
		if object, ok := o.(T); ok {
			return object
		}
	}
	t.Fatalf("there is no %T", object)
	return object
}

func TestAMisspelledFieldDoesNotDecode(t *testing.T) {
	misspelled := strings.Replace(nodetest.ReadFile(t, "deploy/kubernetes/deployment.yaml"), "maxSkew", "maxskew", 1)
	if _, err := decode(t, misspelled); !runtime.IsStrictDecodingError(err) {
		t.Errorf("got %v", err)
	}
}

func TestManifestsDecodeAndPointAtThePods(t *testing.T) { checkPointAtThePods(t, manifests(t)) }

func checkPointAtThePods(t *testing.T, objects []runtime.Object) {
	t.Helper()
	deployment := first[*apps.Deployment](t, objects)
	pod := deployment.Spec.Template
	selects := func(s *meta.LabelSelector) {
		t.Helper()
		if selector, err := meta.LabelSelectorAsSelector(s); err != nil || selector.Empty() || !selector.Matches(labels.Set(pod.Labels)) {
			t.Errorf("%v does not select just the pods", s)
		}
	}
	named := func(port intstr.IntOrString) {
		t.Helper()
		if !slices.ContainsFunc(pod.Spec.Containers[0].Ports, func(p core.ContainerPort) bool { return p.Name == port.StrVal }) {
			t.Errorf("the pods have no port %s", &port)
		}
	}

	selects(deployment.Spec.Selector)
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		selects(spread.LabelSelector)
	}
	named(pod.Spec.Containers[0].ReadinessProbe.HTTPGet.Port)
	named(pod.Spec.Containers[0].LivenessProbe.HTTPGet.Port)
	selects(first[*disruption.PodDisruptionBudget](t, objects).Spec.Selector)
	isolation := first[*networking.NetworkPolicy](t, objects).Spec
	selects(&isolation.PodSelector)
	for _, rule := range isolation.Ingress {
		for _, port := range rule.Ports {
			named(*port.Port)
		}
	}
	for _, o := range objects {
		if service, ok := o.(*core.Service); ok {
			selects(&meta.LabelSelector{MatchLabels: service.Spec.Selector})
			for _, port := range service.Spec.Ports {
				named(port.TargetPort)
			}
		}
	}
	if scaled := first[*autoscaling.HorizontalPodAutoscaler](t, objects).Spec.ScaleTargetRef; scaled.Name != deployment.Name {
		t.Errorf("the autoscaler scales %s", scaled.Name)
	}
	if pod.Spec.TopologySpreadConstraints[0].TopologyKey != core.LabelTopologyZone ||
		*first[*core.Service](t, objects).Spec.TrafficDistribution != core.ServiceTrafficDistributionPreferSameZone {
		t.Error("pods are not spread over zones, or callers do not stay in theirs")
	}
}

func TestThePodsCommandServesItsPolicyAndAnswersItsProbes(t *testing.T) {
	objects := manifests(t)
	pod, config := first[*apps.Deployment](t, objects).Spec.Template.Spec, first[*core.ConfigMap](t, objects)
	container := pod.Containers[0]
	checkVariables(t, fmt.Sprint(container.Env))

	c := serveWith(t, container.Args)
	checkGrace(t, c, time.Duration(*pod.TerminationGracePeriodSeconds)*time.Second)
	listeners := map[string]string{"api": c.APIListen, "grpc": c.GRPCListen, "admin": c.AdminListen}
	for _, port := range container.Ports {
		if listeners[port.Name] != fmt.Sprint(":", port.ContainerPort) {
			t.Errorf("port %s is %d, and its listener is at %q", port.Name, port.ContainerPort, listeners[port.Name])
		}
	}
	if least := *first[*autoscaling.HorizontalPodAutoscaler](t, objects).Spec.MinReplicas; c.MinNodes != int(least) {
		t.Errorf("--min-nodes is %d, and the autoscaler's minimum %d", c.MinNodes, least)
	}
	policy := config.Data[path.Base(c.Policy)]
	if policy == "" || container.VolumeMounts[0].MountPath != path.Dir(c.Policy) || pod.Volumes[0].ConfigMap.Name != config.Name {
		t.Fatalf("nothing is mounted at %s", c.Policy)
	}
	if state := container.VolumeMounts[1]; state.MountPath != c.StateDir || state.ReadOnly || pod.Volumes[1].Name != state.Name {
		t.Errorf("nothing writable is mounted at %q", c.StateDir)
	}

	// The test chooses the files and the addresses.
	flags := slices.DeleteFunc(container.Args[1:], func(flag string) bool {
		return strings.HasPrefix(flag, "--policy=") || strings.HasPrefix(flag, "--state-dir=") || strings.Contains(flag, "listen=")
	})
	node := nodetest.Start(t, policy, append(flags, "--admin-token=unknown-to-the-kubelet")...)
	for _, probe := range []*core.Probe{container.ReadinessProbe, container.LivenessProbe} {
		if status, _ := get(t, node.Admin+probe.HTTPGet.Path); status != http.StatusOK {
			t.Errorf("%s: %d", probe.HTTPGet.Path, status)
		}
	}
}
