"""Uses the gateway through redis-py, and fails on a wrong reply."""

import asyncio
import json
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import redis
import redis.asyncio
from redis.cache import CacheConfig

PATIENCE = 30
settings = SimpleNamespace(**json.loads(sys.argv[1]))


def key(name):
    return settings.prefix + name


def connect(module=redis, **changes):
    options = dict(
        host=settings.host,
        port=int(settings.port),
        protocol=settings.protocol,
        username=settings.user,
        password=settings.password,
        client_name="redis-py",
        decode_responses=True,
    )
    kind = module.RedisCluster if settings.cluster else module.Redis
    return kind(**options | changes)


def equal(got, want):
    assert got == want, f"got {got!r:.200}, want {want!r:.200}"


@contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind} was raised")


def logs_in(r):
    with raises(Exception, "invalid username-password"):
        connect(password="wrong", retry=None).ping()
    equal(connect(username=None, password=settings.default_password).acl_whoami(), "default")
    equal(r.acl_whoami(), settings.user)
    equal(r.client_getname(), "redis-py")
    with raises(redis.exceptions.NoPermissionError):
        r.get("someone-elses")


def reads_and_writes(r):
    equal(r.get(key("missing")), None)
    r.hset(key("hash"), mapping={"a": 1, "b": 2})
    equal(r.hgetall(key("hash")), {"a": "1", "b": "2"})
    r.zadd(key("scores"), {"a": 1.5})
    equal(r.zscore(key("scores"), "a"), 1.5)
    if not settings.store_is_cluster:
        equal(connect(db=3).exists(key("hash")), 0)


def pipelines_and_scans(r):
    pipeline = r.pipeline(transaction=False)
    for name in settings.spread_keys:
        pipeline.set(name, name).get(name)
    equal(pipeline.execute()[1::2], settings.spread_keys)
    equal(set(r.scan_iter(settings.spread_pattern, count=100)), set(settings.spread_keys))
    mget = r.mget_nonatomic if settings.cluster else r.mget
    equal(mget(settings.spread_keys), settings.spread_keys)


def transacts(r):
    def increment(meanwhile):
        with r.pipeline(transaction=True) as transaction:
            transaction.watch(key("watched"))
            meanwhile()
            transaction.multi()
            transaction.incr(key("watched"))
            return transaction.execute()

    with raises(redis.WatchError):
        increment(lambda: r.set(key("watched"), 10))
    equal(increment(r.ping), [11])


def runs_scripts(r):
    script = r.register_script("return redis.call('INCRBY', KEYS[1], ARGV[1]) -- " + settings.user)
    equal([script([key("script")], [2]) for _ in range(2)], [2, 4])
    with r.lock(key("lock"), timeout=PATIENCE):
        equal(r.lock(key("lock")).acquire(blocking=False), False)


def waits(r):
    threading.Timer(0.05, r.rpush, [key("jobs"), "job"]).start()
    equal(list(r.blpop([key("jobs")], PATIENCE)), [key("jobs"), "job"])
    assert not r.xread({key("events"): "$"}, block=20)

    with r.pubsub() as subscription:
        subscription.subscribe(key("news"))
        equal(subscription.get_message(timeout=PATIENCE)["type"], "subscribe")
        r.publish(key("news"), "hello")
        equal(subscription.get_message(timeout=PATIENCE)["data"], "hello")


def caches(r):
    # redis-py caches only on RESP3, and only from Redis 7.4 or later.
    server = r.info("server")
    version = tuple(int(part) for part in server["redis_version"].split("."))
    if settings.protocol != 3 or version < (7, 4):
        return
    cached = connect(cache_config=CacheConfig())
    for name in settings.spread_keys[:10]:
        equal(cached.get(name), name)
        r.set(name, "new")
        deadline = time.monotonic() + PATIENCE
        while cached.get(name) != "new":
            assert time.monotonic() < deadline, f"{name} stays stale"
            time.sleep(0.01)


async def works_with_asyncio():
    async with connect(redis.asyncio) as r:
        counts = await asyncio.gather(*(r.incr(key("async")) for _ in range(5)))
        equal(sorted(counts), [1, 2, 3, 4, 5])


def is_limited(r):
    for count in range(1, settings.allowed + 1):
        equal(r.incr(key("limited")), count)
    for _ in range(settings.attempts - settings.allowed):
        with raises(redis.ResponseError, "THROTTLED by limit tight"):
            r.incr(key("limited"))
    with raises(redis.ResponseError, "THROTTLED by limit tight"):
        r.pipeline(transaction=True).set(key("half"), 1).incr(key("limited")).execute()
    equal(r.exists(key("half")), 0)


client = connect()
for step in logs_in, reads_and_writes, pipelines_and_scans, transacts, runs_scripts, waits, caches, is_limited:
    step(client)
asyncio.run(works_with_asyncio())
