// The top of the page: which node this is, the banners, and whose figures are shown.
import { badge, byId, el, keyed, show, showOptions, visible } from "./dom.js";
import { clock, duration, plural } from "./format.js";

export function drawHeader(view, feed) {
  show("warnings", ...banners(view));
  const { status } = view;
  if (!status) return;
  const { node } = status;
  document.title = `Headgate on ${node.host}`;
  show("identity",
    el("small", "", [node.host, node.zone, `policy ${node.policy_hash}`].filter(Boolean).join(" · ")),
    health(view),
    status.role === "viewer" && badge("shadow", "viewer: keys masked"));

  const [title, detail] = describeScope(view);
  show("scope", title, el("small", "", detail));
  const others = status.nodes.filter((n) => !n.self && n.report).map((n) => [n.id, `${n.host} ${n.id}`]);
  showOptions("node", [["all", "The whole fleet"], ["self", "This node"], ...others], feed.node);
  byId("node").hidden = status.scope.alone;
}

function banners({ status, stale, ended, error }) {
  const banner = (kind, text) => keyed(kind, el("p", kind, visible(text)));
  if (ended) return [banner("notice", `The demo ended at ${clock(status.now)}. This page keeps its results for you to study.`)];
  if (stale && status?.node.demo) return [banner("notice", `The demo does not answer, so it has probably stopped. The figures are from ${clock(status.now)}.`)];
  if (stale) {
    const cause = error ? ` (${error.message})` : "";
    return [banner("alarm", `This node does not answer${cause}.${status ? ` The figures are from ${clock(status.now)}.` : ""}`)];
  }
  return (status?.warnings ?? []).map((text) => banner("warning", text));
}

function health({ status, stale, ended }) {
  const { node, shards } = status;
  if (ended) return badge("muted", "demo ended");
  if (stale) return badge("shed", "node unreachable");
  if (node.store !== "redis") return badge("muted", "in memory");
  if (node.degraded) return badge("shed", shards.some((s) => s.up) ? "Redis partly unreachable" : "Redis unreachable");
  return status.last_known ? badge("limited", "Redis is not answering") : badge("allowed", "Redis connected");
}

function describeScope({ status, stale, silentMs }) {
  const { scope } = status;
  const age = stale ? `as of ${clock(status.now)}` : `at most ${duration(Math.max(scope.age_ms + silentMs, 1000))} old`;
  if (scope.alone) return ["This node", "Without Redis, this page shows one node"];
  if (scope.node === "self") return ["This node", "Other nodes' traffic is left out"];
  if (scope.node !== "all") return [`Node ${scope.node}`, `${scope.host} · ${scope.late > 0 ? "last known, " : ""}${age} · its charts begin when it is chosen`];
  const silent = scope.nodes - scope.reporting;
  const parts = [
    silent > 0 ? `${scope.reporting} of ${plural(scope.nodes, "node")}, ${silent} not reporting` : plural(scope.nodes, "node"),
    scope.late > 0 && `${scope.late} only as last known`,
    age,
  ];
  return ["The fleet", parts.filter(Boolean).join(" · ")];
}
