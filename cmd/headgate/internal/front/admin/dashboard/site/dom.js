// Building blocks of the page. Strings only ever become text nodes.
import { number } from "./format.js";
import { patchChildren } from "./patch.js";

export const byId = (id) => document.getElementById(id);

export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

// keyed names a node, so that it is the same node after an update.
export function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

export const show = (id, ...children) => patchChildren(byId(id), [...el("div", "", ...children).childNodes]);

// showOptions fills a select from [value, label] pairs.
export function showOptions(id, options, chosen) {
  show(id, ...options.map(([value, label]) => keyed(value, new Option(label, value))));
  if (byId(id).value !== chosen) byId(id).value = chosen;
}

export const badge = (tone, text) => el("span", `badge ${tone}`, text);
export const note = (text) => text && el("small", "line", text);

const modeTones = { enforce: "allowed", shadow: "shadow", off: "muted" };
export const modeBadge = (mode) => badge(modeTones[mode], mode);

export const count = (tone, n) => (n === 0 ? el("small", "", "–") : el("span", tone === "allowed" ? "" : `count ${tone}`, number(n)));

// table takes columns as [heading, class], and rows as [key, ...cells].
export function table(columns, rows, whenEmpty) {
  if (rows.length === 0) return el("p", "empty", whenEmpty);
  const head = el("tr", "", ...columns.map(([heading, kind]) => el("th", kind, heading)));
  const body = rows.map(([key, ...cells]) => keyed(key, el("tr", "", ...cells.map((cell, i) => el("td", columns[i][1], cell)))));
  return el("table", "", el("thead", "", head), el("tbody", "", ...body));
}

// visible spells out control and direction characters.
export const visible = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

// literal shows what a caller sent.
export const literal = (text) => Object.assign(el("code", "clip", visible(text)), { title: visible(text) });

// callerName shows a key's values, or its fingerprint if this node has not seen them.
export const callerName = ({ key, fingerprint }) => literal(key?.map((part) => part.value).join(", ") || fingerprint || "");
