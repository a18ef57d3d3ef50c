// Package baton is the root of Baton, a distributed lock for Go that stays fast and
// fair when many workers want the same key. It keeps its locks in Redis, Valkey or
// MySQL. This package has no code: start with [github.com/batonlock/baton/client].
//
//	c, err := client.New(rdb) // a go-redis client
//	...
//	err = c.Do(ctx, "sku:42", func(ctx context.Context) error {
//		return sell(ctx) // ctx ends if the lock is ever lost
//	})
//
// # Which package
//
// To lock:
//
//   - [github.com/batonlock/baton/client]: a mutex, several names at once, options, errors and inspection.
//   - [github.com/batonlock/baton/semaphore]: up to so many holders, with weights.
//   - [github.com/batonlock/baton/rwlock]: many readers or one writer.
//   - [github.com/batonlock/baton/once]: one caller fills a cache entry while the others wait.
//   - [github.com/batonlock/baton/txn]: steps under several locks that commit or roll back together.
//   - [github.com/batonlock/baton/fence]: Redis writes that refuse a holder who has lost the lock.
//
// Around the locks:
//
//   - [github.com/batonlock/baton/store/mysqlstore]: locks in MySQL or MariaDB, for teams with no Redis.
//   - [github.com/batonlock/baton/hooks]: the events that callbacks receive.
//   - [github.com/batonlock/baton/config]: options from a YAML file.
//   - [github.com/batonlock/baton/locktest]: tests of your own code, with no server to install.
//   - [github.com/batonlock/baton/cmd/baton]: a command that runs a program under a lock, and shows who holds and who waits.
//
// The packages store, notify and watchdog are parts of the client. You need them
// only to write a store of your own.
//
// The manual is at https://github.com/batonlock/baton/tree/main/docs. Read
// guarantees.md there before you trust a lock with anything that matters.
package baton
