// Uses the gateway through ioredis, and fails on a wrong reply.
import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import Redis from "ioredis";

const settings = JSON.parse(process.argv[2]);
const address = { host: settings.host, port: Number(settings.port) };
const login = { username: settings.user, password: settings.password, protocol: settings.protocol, connectionName: "ioredis" };
const key = (name) => settings.prefix + name;

function connect(changes = {}) {
  const redisOptions = { ...login, ...changes };
  if (settings.cluster) {
    // The default gives CLUSTER SLOTS one second, which a busy machine can pass.
    return new Redis.Cluster([address], { redisOptions, slotsRefreshTimeout: 30_000 });
  }
  return new Redis({ ...address, ...redisOptions });
}

async function logsIn(r) {
  const intruder = new Redis({ ...address, ...login, password: "wrong" });
  const [refusal] = await once(intruder, "error");
  assert.match(refusal.message, /WRONGPASS/);
  intruder.on("error", () => {}).disconnect();

  assert.equal(await connect({ username: undefined, password: settings.default_password }).acl("WHOAMI"), "default");
  assert.equal(await r.acl("WHOAMI"), settings.user);
  assert.match(await connect().client("INFO"), new RegExp(` resp=${settings.protocol}`));
  await assert.rejects(r.get("someone-elses"), /NOPERM/);
}

async function readsAndWrites(r) {
  assert.equal(await r.get(key("missing")), null);
  await r.hset(key("hash"), { a: 1, b: 2 });
  assert.deepEqual({ ...(await r.hgetall(key("hash"))) }, { a: "1", b: "2" });
  const binary = Buffer.from([0, 255, 13, 10]);
  await r.set(key("binary"), binary);
  assert.deepEqual(await r.getBuffer(key("binary")), binary);
  if (!settings.store_is_cluster) {
    assert.equal(await connect({ db: 3 }).exists(key("hash")), 0);
  }
}

async function pipelinesAndScans(r) {
  const pipeline = r.pipeline();
  for (const name of settings.spread_keys) {
    pipeline.set(name, name).get(name);
  }
  const replies = (await pipeline.exec()).map(([error, reply]) => error ?? reply);
  assert.deepEqual(replies, settings.spread_keys.flatMap((name) => ["OK", name]));

  const found = new Set();
  for (const node of settings.cluster ? r.nodes("master") : [r]) {
    for await (const names of node.scanStream({ match: settings.spread_pattern, count: 100 })) {
      names.forEach((name) => found.add(name));
    }
  }
  assert.deepEqual(found, new Set(settings.spread_keys));
}

async function transacts(r) {
  await r.watch(key("watched"));
  await connect().set(key("watched"), 10);
  assert.equal(await r.multi().incr(key("watched")).exec(), null);
  assert.deepEqual(await r.multi().incr(key("watched")).exec(), [[null, 11]]);
}

async function runsScripts(r) {
  r.defineCommand("add", { numberOfKeys: 1, lua: `return redis.call('INCRBY', KEYS[1], ARGV[1]) -- ${settings.user}` });
  assert.equal(await r.add(key("script"), 2), 2);
  assert.equal(await r.add(key("script"), 2), 4);
}

async function waits(r) {
  const other = connect();
  const popped = other.blpop(key("jobs"), 30);
  await setTimeout(50); // It usually blocks by then, and must work either way.
  await r.rpush(key("jobs"), "job");
  assert.deepEqual(await popped, [key("jobs"), "job"]);

  await other.subscribe(key("news"));
  const heard = once(other, "message");
  await r.publish(key("news"), "hello");
  assert.deepEqual(await heard, [key("news"), "hello"]);
}

async function isLimited(r) {
  const outcomes = await Promise.allSettled(Array.from({ length: settings.attempts }, () => r.incr(key("limited"))));
  outcomes.slice(0, settings.allowed).forEach((outcome, i) => assert.equal(outcome.value, i + 1));
  outcomes.slice(settings.allowed).forEach((outcome) => assert.match(outcome.reason.message, /THROTTLED by limit tight/));
  await assert.rejects(r.multi().set(key("half"), 1).incr(key("limited")).exec(), /EXECABORT/);
  assert.equal(await r.exists(key("half")), 0);
}

const client = connect();
for (const step of [logsIn, readsAndWrites, pipelinesAndScans, transacts, runsScripts, waits, isLimited]) {
  await step(client);
}
process.exit(0); // Several connections are still open.
