package kv

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
	"github.com/headgate-go/headgate/internal/redisnet"
)

// In front of a cluster, clients see one server. One that asks for the cluster's
// slots is told that the gateway has them all, so it stays here.

const lastSlot = redisnet.Slots - 1

var clusterInfo = strings.ReplaceAll(`cluster_state:ok
cluster_slots_assigned:16384
cluster_slots_ok:16384
cluster_slots_pfail:0
cluster_slots_fail:0
cluster_known_nodes:1
cluster_size:1
cluster_current_epoch:1
cluster_my_epoch:1
`, "\n", "\r\n")

// handleAsOneServer deals with CLUSTER, INFO and ROLE, and reports whether it did.
func (s *session) handleAsOneServer(r *request) bool {
	switch {
	case r.info.Name == "INFO":
		s.runAlone(r, s.info)
	case r.info.Name == "ROLE":
		s.runAlone(r, s.role)
	case r.command.Len() == 1 || r.command.Is(1, "KEYSLOT") || r.command.Is(1, "HELP"):
		return false
	default:
		s.answer(r, s.describeCluster(strings.ToUpper(r.command.Arg(1))))
	}
	return true
}

func (s *session) describeCluster(subcommand string) resp.Value {
	addr := cmp.Or(s.server.config.Advertise, s.socket.LocalAddr().String())
	host, portText, _ := net.SplitHostPort(addr)
	port, _ := strconv.ParseInt(portText, 10, 64)
	const idBytes = 20
	sum := sha256.Sum256([]byte(addr))
	id := hex.EncodeToString(sum[:idBytes])
	protocol := s.login.Protocol
	pairs := func(fields ...resp.Value) resp.Value {
		return append(resp.AppendMap(nil, protocol, len(fields)/2), slices.Concat(fields...)...)
	}

	switch subcommand {
	case "MYID", "MYSHARDID":
		return resp.Bulk(id)
	case "INFO":
		return resp.Verbatim(protocol, clusterInfo)
	case "NODES":
		return resp.Verbatim(protocol, fmt.Sprintf("%s %s:%d@0 myself,master - 0 0 1 connected 0-%d\n", id, host, port, lastSlot))
	case "SLOTS":
		return resp.Array(resp.Array(resp.Int(0), resp.Int(lastSlot), resp.Array(resp.Bulk(host), resp.Int(port), resp.Bulk(id), pairs())))
	case "SHARDS":
		portName := "port"
		if s.server.config.TLS != nil {
			portName = "tls-port"
		}
		node := pairs(
			resp.Bulk("id"), resp.Bulk(id),
			resp.Bulk(portName), resp.Int(port),
			resp.Bulk("ip"), resp.Bulk(host),
			resp.Bulk("endpoint"), resp.Bulk(host),
			resp.Bulk("role"), resp.Bulk("master"),
			resp.Bulk("replication-offset"), resp.Int(0),
			resp.Bulk("health"), resp.Bulk("online"),
		)
		return resp.Array(pairs(resp.Bulk("slots"), resp.Array(resp.Int(0), resp.Int(lastSlot)), resp.Bulk("nodes"), resp.Array(node)))
	}
	return unsupported(fmt.Sprintf("CLUSTER %.64s", subcommand))
}

// role gives a primary without replicas, if the user may ask.
func (s *session) role(r *request) backend.Reply {
	reply := s.perform(s.taskFor(r, r.command.Raw, nil))
	if !reply.Failed() {
		reply.Value = resp.Array(resp.Bulk("master"), resp.Int(0), resp.Array())
	}
	return reply
}

// addressFields are the lines of INFO that name a server.
var addressFields = regexp.MustCompile(`^(slave\d+|master_host|master_port|listener\d+):`)

// info gives one shard's INFO as that of a server on its own.
func (s *session) info(r *request) backend.Reply {
	reply := s.perform(s.taskFor(r, r.command.Raw, nil))
	if reply.Failed() {
		return reply
	}
	_, port, _ := net.SplitHostPort(cmp.Or(s.server.config.Advertise, s.socket.LocalAddr().String()))
	replaced := map[string]string{
		"redis_mode": "standalone", "server_mode": "standalone", "cluster_enabled": "0", "connected_slaves": "0", "tcp_port": port,
	}
	var text strings.Builder
	for line := range strings.Lines(reply.Value.Text()) {
		name, _, _ := strings.Cut(line, ":")
		if value, ok := replaced[name]; ok {
			line = name + ":" + value + "\r\n"
		}
		if !addressFields.MatchString(line) {
			text.WriteString(line)
		}
	}
	reply.Value = resp.Verbatim(s.login.Protocol, text.String())
	return reply
}
