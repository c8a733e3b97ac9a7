// The panel of hot keys.
import { Chart } from "./chart.js";
import { el, keyed, literal, modeBadge, note, show, table } from "./dom.js";
import { number } from "./format.js";
import { ofReads } from "./period.js";

let chart;

export function drawHotKeys({ status, top }, period) {
  chart ??= new Chart("reads", [
    { label: "From the backend", tone: "allowed" },
    { label: "Saved", tone: "saved" },
    { label: "Would save", tone: "shadow", dash: [4, 3] },
  ], { stacked: true, least: 4 });
  chart.draw(period, ["fetched", "saved", "shadow_saved"].map((field) => period.rates(ofReads, field)));

  const rules = status.hot_keys;
  const rows = top.hot_keys.map((k) => [`${k.rule} ${k.fingerprint}`, literal(k.key || k.fingerprint), k.rule, `${number(k.per_second)}/s`]);
  show("hot-keys", table([["Hot now", "fill"], ["Rule", "muted number"], ["Reads", "number"]], rows, whenNoneIsHot(rules)));
  show("hot-rules", ...rules.filter((rule) => rule.mode !== "enforce").map(unenforced));
  show("separated", ...rules.filter((rule) => rule.separated > 0).map(separated));
}

function whenNoneIsHot(rules) {
  if (rules.length === 0) return "The policy has no hot_keys rules.";
  return rules.every((rule) => rule.mode === "off") ? "Hot keys are not being looked for." : "No key is hot.";
}

function unenforced(rule) {
  const effect = rule.mode === "off" ? "is off, and looks for no keys" : `would have saved ${number(rule.shadow_saved)} reads so far`;
  return keyed(rule.name, el("p", "", modeBadge(rule.mode), el("small", "", ` ${rule.name} ${effect}.`)));
}

function separated(rule) {
  return note(`${rule.name}: ${number(rule.separated)} reads so far went to the backend because their credentials differed. `
    + "If the answer is the same for all, mark it public or list them in ignore.");
}
