// The tables of limits and of priority classes.
import { badge, count, el, modeBadge, note, show, table } from "./dom.js";
import { ofClass, ofLimit } from "./period.js";
import { bar, sparkline } from "./shapes.js";
import { outcomes } from "./traffic.js";

const numbers = (...headings) => headings.map((heading) => [heading, "number"]);

export function drawLimits({ status }, period) {
  show("limits", limits(status, period));
  show("classes", classes(status.classes, period));
}

function limits(status, period) {
  const tones = ["allowed", "shadow", "limited"];
  const outage = status.shards.some((s) => s.up) ? "For keys whose shard is out of reach" : "Without Redis";
  const rows = status.limits.map((l) => [
    l.name,
    el("div", "", el("b", "", l.name), " ", l.gaps?.length > 0 && badge("shed", "not enforced"), " ",
      el("small", "", l.rule + (l.key.length > 0 ? ` by ${l.key.join(", ")}` : "")),
      l.without_redis && el("span", "line count shed", `${outage}: ${l.without_redis}`)),
    el("span", "", modeBadge(l.mode), note(l.mode !== l.policy_mode && `policy: ${l.policy_mode}`)),
    sparkline(period, tones.map((tone) => [tone, period.rates(ofLimit(l.name), tone)])),
    ...tones.map((tone) => count(tone, period.total(ofLimit(l.name), tone))),
  ]);
  return table([["Limit"], ["Mode"], ["Traffic", "extra"], ...numbers("Allowed", "Shadow", "Limited")], rows, "The policy has no limits.");
}

function classes(list, period) {
  const rows = list.map(({ name }) => {
    const parts = outcomes.map(({ tone }) => [tone, period.total(ofClass(name), tone)]);
    return [name, el("b", "", name), bar(parts, parts.reduce((sum, [, n]) => sum + n, 0)), ...parts.map(([tone, n]) => count(tone, n))];
  });
  return table([["Class"], ["", "extra"], ...numbers("Allowed", "Shadow", "Limited", "Shed")], rows);
}
