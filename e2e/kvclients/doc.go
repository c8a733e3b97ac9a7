// Package kvclients tests the key-value gateway with the clients that people use,
// as they come: redis-cli, redis-benchmark, go-redis, valkey-go, redis-py and ioredis.
// `make test-clients` runs it.
package kvclients
