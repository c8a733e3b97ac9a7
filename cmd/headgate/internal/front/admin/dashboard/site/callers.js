// The list of the most limited callers.
import { badge, byId, callerName, count, el, show, showOptions, table } from "./dom.js";
import { ago, clock, words } from "./format.js";
import { bar } from "./shapes.js";

const lullMs = 15000; // after which a caller no longer looks as if it were being denied

export const denialTone = (denial) => (denial.shadow ? "shadow" : denial.reason === "shed" ? "shed" : "limited");
export const denialReason = (denial) => (denial.shadow ? "shadow" : words(denial.reason));

export function drawCallers({ status, top, now, ended }, _period, feed) {
  const names = [...status.limits.map((l) => l.name), ...(status.shedding ? ["shedding"] : [])];
  showOptions("limit", [["", "All limits"], ...names.map((name) => [name, name])], feed.limit);
  byId("limit").disabled = ended;
  byId("search").disabled = ended;

  const keyless = new Set(status.limits.filter((l) => l.key.length === 0).map((l) => l.name));
  const rows = top.callers.map((c) => {
    const tone = !ended && now - Date.parse(c.last_denied) > lullMs ? "muted" : denialTone(c);
    return [
      [c.limit, c.fingerprint, c.reason, c.shadow].join(" "),
      el("div", "",
        keyless.has(c.limit) ? el("span", "line", "All callers, in one bucket") : callerName(c),
        el("small", "clip", fingerprintButton(c.fingerprint, ended), ` · ${c.limit} · ${denialReason(c)}`),
        c.override && badge(c.override.dormant ? "muted" : "saved", `override: ${c.override.rule}`)),
      bar([[tone, c.denials]], top.callers[0].denials),
      el("div", "", count(tone, c.denials), lastDenied(c, now)),
    ];
  });
  const whenEmpty = feed.limit ? `Nobody has been limited by ${feed.limit}.` : "Nobody has been limited.";
  show("callers", table([["Caller", "fill"], ["", "extra"], ["Denials", "number"]], rows, whenEmpty));
}

const lastDenied = (c, now) => Object.assign(el("small", "line", ago(c.last_denied, now)), { title: `Last denied at ${clock(c.last_denied)}` });

function fingerprintButton(fingerprint, disabled) {
  const button = Object.assign(el("button", "link", fingerprint.slice(0, 8)), { title: "Find this caller", disabled });
  button.dataset.fingerprint = fingerprint;
  return button;
}
