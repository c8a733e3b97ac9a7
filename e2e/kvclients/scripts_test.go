//go:build clients

package kvclients

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
)

// settings are the one argument of the programs in python/ and node/.
type settings struct {
	Host            string   `json:"host"`
	Port            string   `json:"port"`
	Cluster         bool     `json:"cluster"`
	Protocol        int      `json:"protocol"`
	StoreIsCluster  bool     `json:"store_is_cluster"`
	User            string   `json:"user"`
	Password        string   `json:"password"`
	DefaultPassword string   `json:"default_password"`
	Prefix          string   `json:"prefix"`
	SpreadKeys      []string `json:"spread_keys"`
	SpreadPattern   string   `json:"spread_pattern"`
	Attempts        int      `json:"attempts"`
	Allowed         int      `json:"allowed"`
}

// runScript runs a program that ends with an error if a reply is wrong.
func runScript(t *testing.T, v *visit, interpreter, path string) {
	t.Helper()
	s := settings{
		Cluster: v.cluster, Protocol: v.protocol, StoreIsCluster: v.isCluster(), Prefix: v.key(""),
		User: v.user, Password: userPassword, DefaultPassword: defaultPassword, Attempts: attempts, Allowed: allowed,
	}
	s.Host, s.Port = v.hostAndPort()
	s.SpreadKeys, s.SpreadPattern = v.spreadKeys()
	argument, err := json.Marshal(s)
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	output(t, exec.CommandContext(ctx, interpreter, path, string(argument)))
}

func runRedisPy(t *testing.T, v *visit) { runScript(t, v, "python-with-redis", "python/client.py") }

func installIORedis(t *testing.T) (run func(*testing.T, *visit)) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("node")))
	install := exec.CommandContext(t.Context(), "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
	install.Dir = dir
	output(t, install)
	return func(t *testing.T, v *visit) { runScript(t, v, "node", dir+"/client.mjs") }
}
