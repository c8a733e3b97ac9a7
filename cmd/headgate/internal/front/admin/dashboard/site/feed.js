// Keeps the page's figures, and knows how old they are.
import { call, Refusal } from "./api.js";

const longestSpan = 900; // seconds, all that a node keeps
const revisedSeconds = 10; // for which a slow node may still add to the fleet's samples
const staleAfterMs = 4000;

export class Feed {
  // What to ask for. A node is "all", "self" or an id.
  node = "all";
  limit = "";
  search = "";

  #latest;
  #receivedAt = 0;
  #error;

  get started() {
    return this.#latest !== undefined;
  }

  get demo() {
    return this.#latest?.status.node.demo;
  }

  // refresh throws only if the node wants another token.
  async refresh() {
    try {
      this.#latest = await this.#fetchAll();
      this.#receivedAt = Date.now();
      this.#error = undefined;
    } catch (error) {
      if (error.status === 401) throw error;
      const chosenHasGone = error.status === 404 && (this.node !== "all" || this.limit !== "");
      if (!chosenHasGone) {
        this.#error = error;
        return;
      }
      this.node = "all";
      this.limit = "";
      await this.refresh();
    }
  }

  async #fetchAll() {
    const { node, limit, search } = this;
    const scope = `node=${encodeURIComponent(node)}`;
    const status = await call(`status?${scope}`);
    const kept = this.#samplesToKeep(node, status);
    const [top, audit, history, found] = await Promise.all([
      call(`top?${scope}&limit=${encodeURIComponent(limit)}&count=50`),
      call("audit?count=20"),
      call(`history?${scope}&after=${kept.at(-1)?.seq ?? 0}`),
      search ? find(search) : undefined,
    ]);
    return { node, status, top, found, audit: audit.entries, samples: [...kept, ...history.samples].slice(-longestSpan) };
  }

  #samplesToKeep(node, status) {
    const old = this.#latest;
    if (old?.node !== node || old.status.node.started !== status.node.started) return [];
    return node === "all" ? old.samples.slice(0, -revisedSeconds) : old.samples;
  }

  // view returns the figures, and `now` by the node's clock. They are stale when
  // no answer has come lately, whether or not a request has failed yet.
  view() {
    const ended = this.demo === "ended";
    const silentMs = ended || !this.started ? 0 : Date.now() - this.#receivedAt;
    const stale = this.#error !== undefined || silentMs > staleAfterMs;
    const now = Date.parse(this.#latest?.status.now) + silentMs;
    return { ...this.#latest, now, silentMs, stale, ended, error: this.#error };
  }
}

// find returns a refusal of the text as its result, so that the rest of the page goes on.
async function find(text) {
  try {
    return await call("find", { text });
  } catch (error) {
    if (error instanceof Refusal && error.status === 400) return { error: error.message };
    throw error;
  }
}
