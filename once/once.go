// Package once guards a cache against a stampede: when many callers in many
// processes miss the same entry, one of them computes it and the others wait.
//
// # How it works
//
// The caller that fills holds the exclusive lock on the entry's name. The others
// wait for a read lock on that name, so they all wake at once, and they give it
// back before they load.
//
// If the entry is still missing then, one of them must take over. They cannot all
// queue for the exclusive lock, since they would later leave that queue in single
// file. Nor can they only try it, since a try fails while any reader is passing.
// So they try a second lock, which nobody waits for, and only its holder queues.
// Its name is the entry's, with "#once-" and a digest added.
package once

import (
	"cmp"
	"context"
	"time"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/engine"
)

// Do returns the value that load finds. If load reports a miss, one caller of all
// that use name runs fill, which must store the value where load will find it,
// and returns that value. The others sleep until it is done, and then load together.
//
// A hit costs no lock. Before fill runs, load is tried again under the exclusive
// lock on name, the one that [client.Client.Lock] takes. So load may run several
// times in one call, and fill at most once. Both then run as in [client.Lease.Do].
//
// An error of load or fill goes only to the caller whose function it was. If fill
// fails or its process dies, another caller takes over. The other errors are those
// of [client.Client.Do]. A caller waits for another's fill until ctx ends, but gives
// up a wait to take over once it has less time left than a fill has lately needed.
//
// The options are for the lock under which fill runs. [client.WithMaxWait] covers
// all the call's waits together, and [client.WithMaxWaiters] counts every caller
// that waits for the entry.
func Do[T any](
	ctx context.Context,
	c *client.Client,
	name string,
	load func(context.Context) (T, bool, error),
	fill func(context.Context) (T, error),
	opts ...client.LockOption,
) (value T, err error) {
	if c == nil || load == nil || fill == nil {
		return value, engine.Named(name, "", engine.Invalid("the client, load or fill is nil"))
	}
	settings, err := engine.Resolve((*engine.Engine)(c), opts)
	if err := cmp.Or(err, engine.CheckName(name)); err != nil {
		return value, engine.Named(name, settings.Label, err)
	}

	value, found, err := load(ctx)
	if found || err != nil {
		return value, err
	}
	loadOrFill := func(ctx context.Context) (err error) {
		value, found, err = load(ctx)
		if !found && err == nil {
			value, err = fill(ctx)
		}
		return err
	}
	m := miss{engine: (*engine.Engine)(c), name: name, settings: *settings, began: time.Now()}
	ran, err := m.tryToFill(ctx, loadOrFill)
	for !ran && err == nil {
		if err = m.awaitFiller(ctx); err != nil {
			break
		}
		value, found, err = load(ctx)
		if found || err != nil {
			break
		}
		ran, err = m.takeOver(ctx, loadOrFill)
	}
	return value, err
}
