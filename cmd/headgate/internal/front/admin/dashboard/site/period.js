// The samples of the time shown. Time that no sample accounts for is a gap.
import { plural, words } from "./format.js";

const longestSample = 3; // seconds; a longer one is from a node that stalled
const currentFor = 7; // seconds, which allows for the slowest node of a large fleet

const seconds = (time) => Date.parse(time) / 1000;

// Each of these picks its counts out of a sample.
export const everything = (sample) => sample.total;
export const ofClass = (name) => (sample) => sample.classes?.[name];
export const ofLimit = (name) => (sample) => own(sample.limits, name);
export const ofGroup = (name) => (sample) => own(sample.groups, name);
export const ofReads = (sample) => sample.reads;

const own = (object, name) => (Object.hasOwn(object ?? {}, name) ? object[name] : undefined);

export class Period {
  // times are in seconds. Each has a sample in #points, or null at the edge of a gap.
  times = [];
  #points = [];

  constructor(view, span) {
    const now = view.now / 1000;
    const usable = view.samples.filter((s) => s.seconds <= longestSample);
    const last = usable.length > 0 ? seconds(usable.at(-1).at) : -Infinity;
    const recent = now - last < currentFor;
    this.live = recent && !view.stale && !view.ended;
    this.ended = view.ended;
    this.span = span;
    this.end = recent ? last : now;
    this.start = this.end - span;
    this.samples = usable.filter((s) => seconds(s.at) > this.start + 0.5);
    for (const sample of this.samples) this.#add(sample);
    this.marks = marks(this.samples, view.audit);
  }

  #add(sample) {
    const at = seconds(sample.at);
    const previous = this.times.at(-1) ?? at;
    if (at - sample.seconds - previous > 1.5) {
      this.times.push(previous + 0.5, at - 0.5);
      this.#points.push(null, null);
    }
    this.times.push(at);
    this.#points.push(sample);
  }

  // missing returns the seconds without a sample, from the first one on.
  get missing() {
    const covered = this.samples.reduce((sum, s) => sum + s.seconds, 0);
    const first = this.samples[0];
    return first ? Math.round(this.end - seconds(first.at) + first.seconds - covered) : 0;
  }

  // levels returns a figure that each sample measured at one moment.
  levels(subject, field) {
    return this.#points.map((s) => (s && subject(s)?.[field]) ?? null);
  }

  rates(subject, field) {
    return this.#points.map((s) => s && Math.round((subject(s)?.[field] ?? 0) / Math.max(s.seconds, 1)));
  }

  // rateNow returns null unless the last sample describes the present.
  rateNow(subject, field) {
    return this.live ? this.rates(subject, field).at(-1) : null;
  }

  total(subject, field) {
    return this.samples.reduce((sum, s) => sum + (subject(s)?.[field] ?? 0), 0);
  }
}

// marks returns the moments to name on a chart, the earliest first.
function marks(samples, audit) {
  const all = audit.map((entry) => ({ at: seconds(entry.at), label: `${words(entry.action)} ${entry.name ?? ""}` }));
  samples.forEach((sample, i) => {
    const at = seconds(sample.at) - sample.seconds;
    for (const label of sample.marks ?? []) all.push({ at, label });
    if (i > 0 && sample.nodes !== samples[i - 1].nodes) all.push({ at, label: plural(sample.nodes, "node") });
  });
  return all.sort((a, b) => a.at - b.at);
}
