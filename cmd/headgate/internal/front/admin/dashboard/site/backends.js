// The table of upstreams' replicas, key-value shards, lookups and token keys.
import { badge, byId, count, el, literal, show, table } from "./dom.js";
import { plural } from "./format.js";

const kinds = { upstream: "upstream", kv_store: "key-value store", kv_shard: "key-value shard", lookup: "lookup", token_keys: "token keys" };

export function drawBackends({ status }) {
  byId("backends-card").hidden = status.backends.length === 0;
  const rows = status.backends.map((b) => [
    [b.kind, b.name, b.address].join(" "),
    el("div", "", literal(b.address || b.name || "not reached yet"), el("small", "clip", kinds[b.kind] ?? b.kind, b.address && b.name && ` · ${b.name}`, b.clients && ` · ${plural(b.clients, "client")}`)),
    state(b),
    count("allowed", b.in_flight), count("allowed", b.requests), count("shed", b.failures),
  ]);
  const columns = [["Backend", "fill"], ["State"], ["In flight", "number extra"], ["Requests", "number"], ["Failed", "number"]];
  show("backends", table(columns, rows, ""));
}

function state({ up, down }) {
  if (down === 0) return up > 0 ? badge("allowed", "up") : badge("muted", "unknown");
  return up > 0 ? badge("limited", `down for ${down} of ${up + down}`) : badge("shed", "down");
}
