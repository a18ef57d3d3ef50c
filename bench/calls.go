package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/store/mysqlstore"
)

// callScale times each shape on Redis and on MariaDB, at its usual size and at
// ten times that.
type callScale struct {
	shapes []shape
	// each is how long a call is repeated for.
	each time.Duration
}

// A shape is a call, or a way to use one, whose cost may depend on a size.
type shape struct {
	what string
	size int
	unit string
	time timer
}

// A timer returns the time of one call, leaving out its own preparation.
type timer func(r *rig, size int) (time.Duration, error)

// A timing is a shape's milliseconds: on Redis at both sizes, then on MariaDB.
// One that could not be measured is 0.
type timing struct {
	What, Size string
	Millis     []float64
}

// shapeLimit bounds one measurement, with its preparation.
const shapeLimit = 30 * time.Second

func (s callScale) run(ctx context.Context, redis *server, o *outcome) error {
	maria, err := mariaDB.start()
	if err != nil {
		return err
	}
	return errors.Join(s.runOn(ctx, o, redis.endpoint, maria.endpoint), maria.Close())
}

func (s callScale) runOn(ctx context.Context, o *outcome, servers ...endpoint) error {
	var errs []error
	for _, shape := range s.shapes {
		t := timing{What: shape.what, Size: number(float64(shape.size)) + " " + shape.unit}
		for _, server := range servers {
			for _, size := range []int{shape.size, 10 * shape.size} {
				took, err := s.measure(ctx, server, shape, size)
				if ctx.Err() != nil {
					return ctx.Err()
				}
				if err != nil {
					took, errs = 0, append(errs, fmt.Errorf("%s, %d %s: %w", shape.what, size, shape.unit, err))
				}
				t.Millis = append(t.Millis, millis(took))
			}
		}
		o.Timings = append(o.Timings, t)
	}
	return errors.Join(errs...)
}

func (s callScale) measure(ctx context.Context, server endpoint, shape shape, size int) (took time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, shapeLimit)
	defer cancel()
	r := &rig{ctx: ctx, each: s.each}
	defer func() {
		for _, c := range slices.Backward(r.closers) {
			err = errors.Join(err, c.Close())
		}
	}()
	if err := r.connect(server); err != nil {
		return 0, err
	}
	return shape.time(r, size)
}

// A rig is what one measurement runs on: a pool of connections, and a prefix of
// its own.
type rig struct {
	ctx      context.Context
	each     time.Duration
	open     func(...client.Option) (*client.Client, error)
	c, other *client.Client // with default options
	closers  []io.Closer
}

func (r *rig) connect(server endpoint) (err error) {
	prefix := client.WithPrefix(strconv.FormatUint(rand.Uint64(), 36))
	if server.DSN == "" {
		rdb := server.redis(0)
		r.closers = append(r.closers, rdb)
		r.open = func(opts ...client.Option) (*client.Client, error) { return client.New(rdb, append(opts, prefix)...) }
	} else {
		db, err := server.sql(32)
		if err != nil {
			return err
		}
		r.closers = append(r.closers, db)
		store := mysqlstore.New(db)
		if err := store.Migrate(r.ctx); err != nil {
			return err
		}
		r.open = func(opts ...client.Option) (*client.Client, error) {
			return client.NewWithStore(store, append(opts, prefix)...)
		}
	}
	r.c, err = r.client()
	if err != nil {
		return err
	}
	r.other, err = r.client()
	if err != nil {
		return err
	}
	// The first lock connects, and sits out the pause of a server that has just started.
	return errors.Join(r.c.Do(r.ctx, "warm", nothing), r.other.Do(r.ctx, "warm", nothing))
}

// client returns another client, which stands for another process.
func (r *rig) client(opts ...client.Option) (*client.Client, error) {
	c, err := r.open(opts...)
	if err == nil {
		r.closers = append(r.closers, c)
	}
	return c, err
}

// unlock takes the results of a call that acquires.
func (r *rig) unlock(lease *client.Lease, err error) error {
	if err != nil {
		return err
	}
	return lease.Unlock(r.ctx)
}

// sample returns the median time of act, each after an untimed prepare.
func (r *rig) sample(prepare, act func() error) (time.Duration, error) {
	var times []time.Duration
	for end := time.Now().Add(r.each); len(times) == 0 || time.Now().Before(end); {
		if err := prepare(); err != nil {
			return 0, err
		}
		start := time.Now()
		if err := act(); err != nil {
			return 0, err
		}
		times = append(times, time.Since(start))
	}
	return median(times), nil
}

func (r *rig) repeat(act func() error) (time.Duration, error) {
	return r.sample(func() error { return nil }, act)
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[(len(times)-1)/2]
}

// crowd holds name, and queues n waiters behind that. Each lease that is granted
// later comes on the channel.
func (r *rig) crowd(name string, n int) (*client.Lease, <-chan *client.Lease, error) {
	holder, err := r.c.Lock(r.ctx, name)
	if err != nil {
		return nil, nil, err
	}
	l := newLobby()
	c, err := r.client(l.options()...)
	if err != nil {
		return nil, nil, err
	}
	granted := make(chan *client.Lease, n)
	return holder, granted, l.admit(r.ctx, 0, n, func(int) error {
		lease, err := c.Lock(r.ctx, name)
		if err == nil {
			granted <- lease
		}
		return err
	})
}

// expect makes want the only good outcome.
func expect(want, got error) error {
	if errors.Is(got, want) {
		return nil
	}
	return errors.Join(fmt.Errorf("the call did not fail with: %w", want), got)
}
