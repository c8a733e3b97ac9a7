// The panels of nodes, Redis's shards and run-time changes.
import { badge, callerName, el, modeBadge, note, show, table, visible } from "./dom.js";
import { clock, dateAndTime, duration, number } from "./format.js";

export function drawFleet(view) {
  const { status, audit } = view;
  const lastKnown = status.last_known ?? (view.stale && status.now);
  const zones = [...Map.groupBy(status.nodes.filter((n) => n.zone), (n) => n.zone)].sort();
  show("nodes-title", lastKnown ? "Nodes" : "Live nodes",
    lastKnown && badge("limited", `last known, at ${clock(lastKnown)}`),
    el("small", "", zones.map(([zone, members]) => `${members.length} in ${zone}`).join(", ")));
  show("nodes", nodes(view));
  show("shards", shards(view));
  show("changes-age", lastKnown ? `as last known, at ${clock(lastKnown)}` : "in force now");
  show("changes", changes(status));
  show("audit", table([["When", "muted"], ["Change"], ["By", "muted extra"]], audit.map((entry) => [
    `${entry.at} ${entry.summary}`,
    dateAndTime(entry.at),
    el("span", "", visible(entry.summary), el("small", "", entry.note && ` ${visible(entry.note)}`)),
    entry.by,
  ]), "Nothing has been changed at run time."));
}

function nodes(view) {
  const rows = view.status.nodes.map((n) => {
    const current = n.report && !n.report.late && !view.stale && !view.ended;
    return [
      n.id,
      el("div", "", n.host, " ", el("small", "", n.self ? "this node" : n.id), note(n.zone), ...troubles(n, current)),
      el("code", "", n.policy_hash || "–"),
      current ? number(n.report.per_second) : "–",
      freshness(n, view),
    ];
  });
  return table([["Host"], ["Policy", "extra"], ["Requests/s", "number"], ["Figures", "number"]], rows);
}

function troubles({ other_policy, other_secret, report }, current) {
  return [
    other_policy && badge("limited", "policy differs"),
    other_secret && badge("limited", "--secret differs"),
    current && report.policy_refused && badge("limited", "policy file refused"),
    current && report.degraded && badge("shed", "degraded"),
    current && report.shedding && badge("shed", "shedding"),
  ];
}

function freshness({ report }, { stale, silentMs }) {
  if (!report) return Object.assign(badge("muted", "not reporting"), { title: "An older release, or a Go program. Its traffic is not counted here." });
  const age = `${duration(report.age_ms + silentMs)} old`;
  return report.late || stale ? el("div", "", badge("limited", "last known"), note(age)) : el("small", "", age);
}

function shards({ status: { node, shards }, stale }) {
  const state = (shard) => (shard.up ? badge("allowed", "up") : badge("shed", "down"));
  const rows = shards.map((s) => [
    s.addr,
    el("div", "", el("code", "", s.addr), note(s.zone)),
    stale ? badge("muted", "unknown") : state(s),
    s.replicas.map((r) => r.zone || r.addr).join(", ") || "none",
    number(s.slots), number(s.calls), number(s.failures), `${number(s.mean_latency_ms)} ms`,
  ]);
  const columns = [["Primary"], ["State"], ["Replicas", "muted extra"],
    ["Slots", "number extra"], ["Calls", "number extra"], ["Failed", "number"], ["Latency", "number"]];
  return table(columns, rows, node.store === "redis" ? "Redis has not answered yet." : "This node keeps its limits in memory. Give nodes --redis to share them.");
}

function changes({ modes, overrides }) {
  const dormant = (change) => change.dormant && `dormant: ${change.dormant}`;
  const rows = [
    ...modes.map((m) => [m.name, el("div", "", el("b", "clip", m.name), note(dormant(m))), modeBadge(m.mode)]),
    ...overrides.map((o) => [
      `${o.limit} ${o.fingerprint}`,
      el("div", "", el("b", "clip", o.limit), callerName(o), note(dormant(o) || `until ${dateAndTime(o.expires)}`)),
      o.rule,
    ]),
  ];
  return table([["Name", "fill"], ["Set to", "number"]], rows, "The policy applies as written.");
}
