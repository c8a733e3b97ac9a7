// The tiles, and the chart of all requests.
import { Chart } from "./chart.js";
import { byId, el, show, showOptions } from "./dom.js";
import { duration, number } from "./format.js";
import { everything, ofClass, ofLimit, ofReads } from "./period.js";

// Shadow-limited requests were let through, but the API counts each request once.
export const outcomes = [
  { tone: "allowed", label: "Allowed" },
  { tone: "shadow", label: "Shadow-limited" },
  { tone: "limited", label: "Limited" },
  { tone: "shed", label: "Shed" },
];
const failed = { tone: "failed", label: "Then failed", dash: [4, 3] };

let chart;

export function drawTraffic({ status }, period) {
  chart ??= new Chart("traffic", [...outcomes, failed], { stacked: true, captioned: true, least: 4 });
  const subject = chosenSubject(status);
  chart.draw(period, [...outcomes, failed].map(({ tone }) => period.rates(subject, tone)));
  show("gap", period.missing > 1 && `No figures for ${duration(period.missing * 1000)} of the time shown.`);
  show("tiles", ...[...outcomes, failed].map(({ tone, label }) => tile(tone, label, period, everything, tone)), readsTile(status.hot_keys, period));
}

function chosenSubject(status) {
  const subjects = new Map([
    ["All traffic", everything],
    ...status.classes.map(({ name }) => [`Class: ${name}`, ofClass(name)]),
    ...status.limits.map(({ name }) => [`Limit: ${name}`, ofLimit(name)]),
  ]);
  const chosen = subjects.has(byId("subject").value) ? byId("subject").value : "All traffic";
  showOptions("subject", [...subjects.keys()].map((name) => [name, name]), chosen);
  return subjects.get(chosen);
}

function tile(tone, label, period, subject, field) {
  const total = number(period.total(subject, field));
  const heading = el("span", `dot ${tone}`, label);
  if (period.ended) return el("div", "card tile", heading, el("strong", "", total), " ", el("small", "", "in the time shown"));
  const now = period.rateNow(subject, field);
  return el("div", "card tile", heading,
    el("strong", "", now === null ? "–" : number(now), now !== null && el("small", "", "/s")),
    el("small", "", `${total} in the time shown`));
}

function readsTile(rules, period) {
  const inMode = (mode) => rules.some((rule) => rule.mode === mode);
  if (inMode("enforce") || rules.length === 0) return tile("saved", "Reads saved", period, ofReads, "saved");
  if (inMode("shadow")) return tile("shadow", "Would save", period, ofReads, "shadow_saved");
  return el("div", "card tile", el("span", "dot muted", "Reads saved"), el("strong", "", "off"), el("small", "", "Every hot-key rule is off"));
}
