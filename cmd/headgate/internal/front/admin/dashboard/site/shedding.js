// The charts of the main shedder, and the table of the others.
import { Chart } from "./chart.js";
import { badge, byId, count, el, modeBadge, show, table } from "./dom.js";
import { number } from "./format.js";
import { ofGroup } from "./period.js";
import { sparkline } from "./shapes.js";

let concurrency, latency;

export function drawShedding({ status }, period) {
  concurrency ??= new Chart("concurrency", [
    { label: "Limit", tone: "text", dash: [4, 3] },
    { label: "In flight", tone: "allowed" },
    { label: "Queued (right)", tone: "limited", aside: true },
  ], { least: 4 });
  latency ??= new Chart("latency", [{ label: "Ratio", tone: "saved" }], { least: 1.5 });
  const levels = (field) => period.levels((sample) => sample.shedder, field);
  concurrency.draw(period, ["limit", "in_flight", "queued"].map(levels));
  latency.draw(period, [levels("latency_ratio")]);
  show("shedder", state(status.shedding, status.scope));
  show("latency-scope", status.scope.reporting > 1 && ", on the worst node");
  byId("groups-card").hidden = status.groups.length === 0;
  show("groups", groups(status, period));
}

function state(shedder, scope) {
  if (!shedder) return badge("muted", "no shedding");
  if (shedder.mode !== "enforce") return modeBadge(shedder.mode);
  if (shedder.active) return badge("shed", scope.reporting > 1 ? `shedding on ${shedder.active_nodes} of ${scope.reporting}` : "shedding");
  return shedder.state ? badge("allowed", shedder.state) : badge("muted", "unknown");
}

function groups(status, period) {
  const rows = status.groups.map((g) => [
    g.name,
    el("b", "", g.name),
    state(g, status.scope),
    sparkline(period, [["allowed", period.levels(ofGroup(g.name), "in_flight")], ["limited", period.levels(ofGroup(g.name), "queued")]]),
    number(g.limit), number(g.in_flight), number(g.queued), count("shed", g.shed),
  ]);
  const columns = [["Shedder"], ["State"], ["In flight and queued", "extra"],
    ["Limit", "number"], ["In flight", "number extra"], ["Queued", "number extra"], ["Shed so far", "number"]];
  return table(columns, rows, "");
}
