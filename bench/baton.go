package main

import (
	"context"
	"errors"
	"math/rand/v2"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/semaphore"
	"github.com/batonlock/baton/store/mysqlstore"
)

// openBaton uses Baton's default options, unless the workload names one, and a
// default go-redis client. On MariaDB it has the same pool as the baseline.
func openBaton(w workload, server endpoint) (lockFunc, error) {
	c, err := newBatonClient(w, server)
	if err != nil {
		return nil, err
	}
	if w.Deadline > 0 {
		return batonDo(c), nil
	}
	acquire := func(ctx context.Context, r request) (*client.Lease, error) {
		switch {
		case w.Permits > 0:
			return semaphore.New(c, r.names[0], int(w.Permits)).Acquire(ctx, 1)
		case r.read:
			return rwlock.New(c, r.names[0]).RLock(ctx)
		case w.ReadShare > 0:
			return rwlock.New(c, r.names[0]).Lock(ctx)
		case len(r.names) > 1:
			return c.LockAll(ctx, r.names)
		}
		return c.Lock(ctx, r.names[0])
	}
	nested := nest(batonDo(c))
	return func(ctx context.Context, r request, work workFunc) error {
		if w.NestShare > 0 && rand.Float64() < w.NestShare {
			return nested(ctx, r, work)
		}
		lease, err := acquire(ctx, r)
		if err != nil {
			return err
		}
		return errors.Join(work(ctx), lease.Unlock(ctx))
	}, nil
}

// batonDo takes one name with [client.Client.Do].
func batonDo(c *client.Client) lockFunc {
	return func(ctx context.Context, r request, work workFunc) error {
		return c.Do(ctx, r.names[0], work)
	}
}

func newBatonClient(w workload, server endpoint) (*client.Client, error) {
	var opts []client.Option
	if w.Traced {
		opts = telemetry()
	}
	if w.Linger > 0 {
		opts = append(opts, client.WithLinger(w.Linger))
	}
	if server.DSN == "" {
		return client.New(server.redis(0), opts...)
	}
	db, err := server.sql(w.Workers)
	if err != nil {
		return nil, err
	}
	store := mysqlstore.New(db)
	if err := store.Migrate(context.Background()); err != nil {
		return nil, err
	}
	return client.NewWithStore(store, opts...)
}

// telemetry has the SDK record everything. Every span is sampled and reaches the
// exporter: blocking forbids drops.
func telemetry() []client.Option {
	tracer := sdktrace.NewTracerProvider(
		sdktrace.WithSampler(sdktrace.AlwaysSample()),
		sdktrace.WithBatcher(tracetest.NewNoopExporter(), sdktrace.WithBlocking()))
	meter := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	return []client.Option{client.WithTracerProvider(tracer), client.WithMeterProvider(meter)}
}
