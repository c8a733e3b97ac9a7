// Numbers and times as people read them.

const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const precise = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const number = (n) => (n >= 10 && n < 1e5 ? plain : precise).format(n);
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
export const dateAndTime = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
export const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");

export function duration(ms) {
  const seconds = Math.round(Math.max(ms, 0) / 1000);
  if (seconds < 100) return `${seconds} s`;
  if (seconds < 100 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export const ago = (time, now) => `${duration(now - Date.parse(time))} ago`;
