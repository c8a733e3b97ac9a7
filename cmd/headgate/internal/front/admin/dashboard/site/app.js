// Joins the page's controls to the feed, and draws each panel from it.
import { drawBackends } from "./backends.js";
import { drawCallers } from "./callers.js";
import { byId, show } from "./dom.js";
import { Feed } from "./feed.js";
import { drawFleet } from "./fleet.js";
import { drawFound } from "./found.js";
import { drawHeader } from "./header.js";
import { drawHotKeys } from "./hotkeys.js";
import { drawLimits } from "./limits.js";
import { Period } from "./period.js";
import { drawShedding } from "./shedding.js";
import { askForToken, signOut } from "./signin.js";
import { drawTraffic } from "./traffic.js";

const pollMs = 1000; // a node takes one sample a second
const typingPauseMs = 300;
const panels = [drawTraffic, drawCallers, drawFound, drawLimits, drawShedding, drawHotKeys, drawBackends, drawFleet];

const feed = new Feed();
let span = Number(localStorage.getItem("span") ?? 60);
let wake = Promise.withResolvers();

function draw() {
  for (const button of byId("spans").children) button.ariaPressed = Number(button.dataset.seconds) === span;
  const view = feed.view();
  drawHeader(view, feed);
  if (!feed.started) return;
  const main = document.querySelector("main");
  main.hidden = false;
  main.classList.toggle("stale", view.stale);
  byId("sign-out").hidden = !sessionStorage.getItem("token");
  const period = new Period(view, span);
  for (const drawPanel of panels) drawPanel(view, period, feed);
}

async function poll() {
  while (feed.demo !== "ended") {
    wake = Promise.withResolvers();
    const timer = setTimeout(wake.resolve, pollMs);
    try {
      // The demo is followed in a hidden tab too, since it will be gone later.
      if (!document.hidden || !feed.started || feed.demo) await feed.refresh();
    } catch {
      await askForToken(feed.started);
      continue;
    }
    draw();
    await wake.promise;
    clearTimeout(timer);
  }
}

// choose changes what the feed asks for, and asks at once.
function choose(choices) {
  Object.assign(feed, choices);
  wake.resolve();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  show("theme", theme === "dark" ? "Light" : "Dark");
  draw();
}

function search(text) {
  byId("search").value = text;
  choose({ search: text.trim() });
}

let typing;
byId("search").addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => choose({ search: target.value.trim() }), typingPauseMs);
});
byId("close-found").addEventListener("click", () => search(""));
byId("node").addEventListener("change", ({ target }) => choose({ node: target.value }));
byId("limit").addEventListener("change", ({ target }) => choose({ limit: target.value }));
byId("subject").addEventListener("change", draw);
byId("sign-out").addEventListener("click", signOut);
byId("theme").addEventListener("click", () => {
  localStorage.setItem("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  setTheme(localStorage.getItem("theme"));
});
document.addEventListener("click", ({ target }) => {
  const { seconds, fingerprint } = target.dataset;
  if (fingerprint) search(fingerprint);
  if (!seconds) return;
  span = Number(seconds);
  localStorage.setItem("span", span);
  draw();
});
document.addEventListener("visibilitychange", () => {
  wake.resolve();
  if (feed.started) draw();
});

// A request to a frozen node takes seconds to fail, and the page must not wait to say so.
setInterval(() => feed.started && !document.hidden && feed.view().stale && draw(), pollMs / 2);
setTheme(localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
poll();
