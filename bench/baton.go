package main

import (
	"context"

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
	acquire := func(ctx context.Context, r request) (*client.Lease, error) {
		switch {
		case w.Permits > 0:
			return semaphore.New(c, r.names[0], int(w.Permits)).Acquire(ctx, 1)
		case r.read:
			return rwlock.New(c, r.names[0]).RLock(ctx)
		case w.ReadShare > 0:
			return rwlock.New(c, r.names[0]).Lock(ctx)
		case w.Joint:
			return c.LockAll(ctx, r.names, client.WithJointQueue())
		case w.Pairs:
			return c.LockAll(ctx, r.names)
		}
		return c.Lock(ctx, r.names[0])
	}
	return func(ctx context.Context, r request) (unlockFunc, error) {
		lease, err := acquire(ctx, r)
		return lease.Unlock, err
	}, nil
}

func newBatonClient(w workload, server endpoint) (*client.Client, error) {
	if server.DSN != "" {
		db, err := server.sql(w.Workers)
		if err != nil {
			return nil, err
		}
		store := mysqlstore.New(db)
		if err := store.Migrate(context.Background()); err != nil {
			return nil, err
		}
		return client.NewWithStore(store)
	}
	if !w.Traced {
		return client.New(server.redis(0))
	}
	return client.New(server.redis(0), telemetry()...)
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
