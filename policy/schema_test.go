package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"
)

const schemaFile = "../deploy/policy.schema.json"

type schema struct {
	Properties, Definitions map[string]schema
	Enum                    []json.RawMessage
	Default                 json.RawMessage
}

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func readSchema(t *testing.T) (s schema) {
	t.Helper()
	if err := json.Unmarshal([]byte(readText(t, schemaFile)), &s); err != nil {
		t.Fatal(err)
	}
	return s
}

// schemaCheck returns a function that validates YAML as an editor would.
func schemaCheck(t *testing.T) func(text string) error {
	t.Helper()
	compiled, err := jsonschema.NewCompiler().Compile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) error {
		var document any
		if err := yaml.Unmarshal([]byte(text), &document); err != nil {
			return err
		}
		return compiled.Validate(document)
	}
}

func names[T any](m map[string]T) []string { return slices.Sorted(maps.Keys(m)) }

// parserKeys maps the schema's definitions to the keys that the parser takes.
var parserKeys = map[string][]string{
	"": names(specKeys), "priority": names(priorityKeys), "cost": names(costKeys), "limit": names(limitKeys),
	"override": names(overrideKeys), "shedding": names(sheddingKeys), "hot_key": names(hotKeyKeys),
	"group": names(groupKeys), "cors": names(corsKeys), "upstream": names(upstreamKeys),
	"issuer": names(jwtKeys), "lookup": names(lookupKeys),
}

func TestSchemaHasTheParsersKeys(t *testing.T) {
	s := readSchema(t)
	s.Definitions[""] = s
	for definition, want := range parserKeys {
		if got := names(s.Definitions[definition].Properties); !slices.Equal(got, want) {
			t.Errorf("%s: the schema has %v, the parser %v", definition, got, want)
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	page := readText(t, "../docs/policy.md")
	for _, keys := range parserKeys {
		for _, key := range keys {
			if !strings.Contains(page, "`"+key+"`") {
				t.Errorf("docs/policy.md does not mention %s", key)
			}
		}
	}
}

func TestSchemaHasTheParsersWords(t *testing.T) {
	s := readSchema(t)
	limit := s.Definitions["limit"].Properties
	for want, got := range map[string]schema{
		fmt.Sprintf("%q", headerStyles):  s.Properties["headers"],
		fmt.Sprintf("%q", classNames):    s.Definitions["priority"].Properties["class"],
		fmt.Sprintf("%q", modes):         s.Definitions["mode"],
		fmt.Sprintf("%q", missingKeys):   limit["on_missing_key"],
		fmt.Sprintf("%q", algorithms):    limit["algorithm"],
		fmt.Sprintf("%q", consistencies): limit["consistency"],
		fmt.Sprintf("%q", fallbacks):     limit["on_store_failure"],
	} {
		words := slices.DeleteFunc(got.Enum, func(word json.RawMessage) bool { return word[0] != '"' })
		if fmt.Sprintf("%s", words) != want {
			t.Errorf("the schema has %s, the parser %s", words, want)
		}
	}
}

func TestSchemaHasTheParsersDefaults(t *testing.T) {
	s := readSchema(t)
	s.Definitions[""] = s
	for definition, format := range map[string]string{
		"":        "{version: 1, %s}",
		"cost":    "costs: {<<: {base: 0}, %s}",
		"limit":   "limits: {name: a, rate: 1/s, %s}",
		"hot_key": "hot_keys: {shared: true, %s}",
	} {
		plain, _ := parse(fmt.Appendf(nil, format, ""))
		for key, property := range s.Definitions[definition].Properties {
			if property.Default == nil {
				continue
			}
			stated, problem := parse(fmt.Appendf(nil, format, key+": "+string(property.Default)))
			if problem != nil || stated.hash != plain.hash {
				t.Errorf("%s is not the default of %s: %v", property.Default, key, problem)
			}
		}
	}
}

func TestSchemaAndParserAgree(t *testing.T) {
	check := schemaCheck(t)
	for text, valid := range map[string]bool{
		"{}":                   true,
		"limits:\nshedding:\n": true,
		"limits: {name: a, key: ip, rate: 100 per second, burst: 10k, count_status: 5xx, max_delay: 0}": true,
		"limits: {name: a, match: {n: [1, true, x]}, concurrent: 2, overrides: {unlimited: true}}":      true,
		"version: 2":                                      false,
		"limit: []":                                       false,
		"ipv6_prefix: 129":                                false,
		"trusted_proxies: lb.example":                     false,
		"shedding: {callers: ip}":                         false,
		"priorities: {match: {path: /}}":                  false,
		"costs: {base: -1}":                               false,
		"costs: {match: {path: /}}":                       false,
		"hot_keys: {name: a}":                             false,
		"hot_keys: {shared: true, ttl: 3}":                false,
		"limits: {name: a}":                               false,
		"limits: {rate: 1/s}":                             false,
		"limits: {name: a b, rate: 1/s}":                  false,
		"limits: {name: a, rate: 100}":                    false,
		"limits: {name: a, concurrent: 0}":                false,
		"limits: {name: a, concurrent: 1.5}":              false,
		"limits: {name: a, concurrent: 1, rate: 1/s}":     false,
		"limits: {name: a, concurrent: 1, burst: 1}":      false,
		"limits: {name: a, rate: 1/s, status: 200}":       false,
		"limits: {name: a, rate: 1/s, mode: dry}":         false,
		"limits: {name: a, rate: 1/s, match: {path: []}}": false,
		"limits: {name: a, rate: 1/s, overrides: [{}]}":   false,
	} {
		_, problem := parse([]byte(text))
		if err := check(text); (err == nil) != valid || (problem == nil) != valid {
			t.Errorf("%s: valid is %t, but the parser says %v and the schema %v", text, valid, problem, err)
		}
	}
}

// A block that is not a policy is fenced as "yaml other".
var policyBlock = regexp.MustCompile("(?ms)^ *```ya?ml *\n(.*?)^ *```")

func TestPoliciesInDocsAndExamplesAreValid(t *testing.T) {
	check, found := schemaCheck(t), 0
	for _, pattern := range []string{"../README.md", "../docs/*.md", "../docs/*/*.md", "../examples/policy.yaml", "../examples/policies/*.yaml", "testdata/*.yaml"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			for _, text := range policiesIn(path, readText(t, path)) {
				found++
				p, err := Parse(path, []byte(text))
				if err == nil {
					err = check(text)
				}
				if err != nil {
					t.Errorf("%s: %v", path, err)
				} else if warnings := p.Warnings(); len(warnings) > 0 && filepath.Ext(path) == ".yaml" {
					t.Error(warnings)
				}
			}
		}
	}
	if found < 10 {
		t.Errorf("found only %d policies", found)
	}
}

// policiesIn pads each block of a page so that errors name the page's lines.
func policiesIn(path, text string) (policies []string) {
	if filepath.Ext(path) != ".md" {
		return []string{text}
	}
	for _, at := range policyBlock.FindAllStringSubmatchIndex(text, -1) {
		policies = append(policies, strings.Repeat("\n", strings.Count(text[:at[2]], "\n"))+text[at[2]:at[3]])
	}
	return policies
}
