// The result of a search for one caller.
import { denialReason, denialTone } from "./callers.js";
import { badge, byId, el, keyed, literal, modeBadge, note, show, table } from "./dom.js";
import { ago, dateAndTime, duration, number, plural, words } from "./format.js";

export function drawFound({ found, now, status }) {
  byId("found-card").hidden = !found;
  if (!found) return show("found");
  if (found.error) return show("found", el("p", "empty", found.error));
  show("found",
    found.waiting > 0 && note(`Asking ${plural(found.waiting, "more node")} for their denials…`),
    found.callers.length === 0 && el("p", "empty", "No caller was found. Give a whole key value or fingerprint, or each attribute=value of a key that has several."),
    ...found.callers.map((caller, i) => keyed(caller.fingerprint ?? i, describe(caller, now, status.nodes))));
}

function describe(caller, now, nodes) {
  const key = caller.key?.map((part) => `${part.attribute}=${part.value}`).join(" ");
  return el("article", "",
    key ? literal(key) : note("This node has not seen the key's value."),
    caller.fingerprint && el("small", "line", "Fingerprint ", el("code", "", caller.fingerprint)),
    !caller.seen && note("It has used none of its limits lately. If it should have, check the spelling."),
    caller.limits.length > 0 && balances(caller.limits),
    caller.limits.some((l) => l.uncertain) && note("Uncertain: the policy may give this caller other numbers, by attributes besides its key. ctl explain takes those."),
    el("ul", "",
      caller.denials.length === 0 && el("li", "", "No denial in the last 5 minutes."),
      ...caller.denials.map((d) => denial(d, now, nodes)),
      ...caller.overrides.map(override)));
}

function balances(limits) {
  const rows = limits.map((l) => [
    l.name,
    el("div", "", el("b", "", l.name), " ", l.mode !== "enforce" && modeBadge(l.mode), note(l.rule), note(l.source !== "policy" && `from: ${l.source}`)),
    l.unlimited || l.mode === "off" || l.remaining < 0 ? "–" : el("b", "", l.remaining.toLocaleString("en")),
    l.reset_after_ms > 0 ? duration(l.reset_after_ms) : "–",
    el("div", "",
      verdict(l),
      note(l.retry_after_ms > 0 && `retry in ${duration(Math.max(l.retry_after_ms, 1000))}`),
      note(l.degraded && "this node's share, without Redis")),
  ]);
  return table([["Limit"], ["Remaining", "number"], ["Full in", "number extra"], ["Now", "right"]], rows);
}

function verdict(l) {
  if (l.uncertain) return badge("muted", "uncertain");
  return l.allowed ? badge("allowed", "has room") : badge("limited", words(l.reason));
}

function denial(d, now, nodes) {
  const host = nodes.find((n) => n.id === d.last_node)?.host ?? "a node that has gone,";
  const where = d.last_node ? ` on ${host} ${d.last_node}` : "";
  return el("li", "", badge(denialTone(d), denialReason(d)),
    ` Last denied by ${d.limit} ${ago(d.last_denied, now)}${where}; ${number(d.denials)} in 5 minutes.`);
}

function override(o) {
  const term = o.dormant ? `, but dormant: ${o.dormant}` : ` until ${dateAndTime(o.expires)}`;
  return el("li", "", badge("saved", "override"), ` ${o.limit} is ${o.rule}${term}.`);
}
