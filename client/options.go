package client

import (
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v4"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/engine"
	"github.com/batonlock/baton/store"
)

// Option is an argument to [New]. Every [SharedOption] is one, and sets a default.
type Option interface {
	configure(*engine.Config) error
}

type option func(*engine.Config) error

func (o option) configure(c *engine.Config) error { return o(c) }

func newConfig(opts []Option) (*engine.Config, error) {
	c := &engine.Config{Defaults: engine.Defaults, Store: store.Config{Prefix: "baton", Backoff: defaultBackoff}}
	for _, opt := range opts {
		if opt == nil {
			return nil, engine.Invalid("an option is nil")
		}
		if err := opt.configure(c); err != nil {
			return nil, err
		}
	}
	return c, c.Defaults.Check()
}

func defaultBackoff() backoff.BackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(5*time.Millisecond),
		backoff.WithMaxInterval(200*time.Millisecond),
		backoff.WithMaxElapsedTime(0))
}

// WithPrefix separates these locks from those of any other prefix. It starts
// every key and channel, has 1 to 128 bytes and no braces. The default is "baton".
func WithPrefix(prefix string) Option {
	return option(func(c *engine.Config) error {
		if prefix == "" {
			return engine.Invalid("the prefix is empty")
		}
		c.Store.Prefix = prefix
		return engine.CheckLength("prefix", prefix, store.MaxPrefix)
	})
}

// WithHooks adds a set of callbacks. It may be given several times.
func WithHooks(h hooks.Hooks) Option {
	return option(func(c *engine.Config) error {
		c.Events.Hooks = append(c.Events.Hooks, h)
		return nil
	})
}

// WithTracerProvider replaces OpenTelemetry's global provider of spans.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return option(func(c *engine.Config) error {
		c.Events.TracerProvider = provider
		return nil
	})
}

// WithMeterProvider replaces OpenTelemetry's global provider of metrics.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return option(func(c *engine.Config) error {
		c.Events.MeterProvider = provider
		return nil
	})
}

// WithLogger logs faults as warnings and other events at debug level. Without
// it nothing is logged.
func WithLogger(logger *slog.Logger) Option {
	return option(func(c *engine.Config) error {
		c.Events.Logger = logger
		return nil
	})
}

// WithGroup maps a lock's name to one of a few groups, such as "sku" for
// "sku:42". Metrics carry the group. Only the baton.hot gauges carry a few names.
func WithGroup(group func(name string) string) Option {
	return option(func(c *engine.Config) error {
		c.Group = group
		return nil
	})
}

// WithBackoff paces reconnection, retries, and polling when there is no pub/sub.
// The default grows from 5 ms to 200 ms. A policy that stops, or pauses for long,
// cannot strand a waiter: each asks at least twice a second, and on MySQL sooner
// when it is near the head of a moving queue. The factory must return a new policy
// at each call.
func WithBackoff(factory func() backoff.BackOff) Option {
	return option(func(c *engine.Config) error {
		if factory == nil || factory() == nil {
			return engine.Invalid("the backoff factory is nil or returns nil")
		}
		c.Store.Backoff = func() backoff.BackOff {
			policy := factory()
			policy.Reset() // fields set after construction count only from here
			return policy
		}
		return nil
	})
}

// WithPolling uses no pub/sub, for a proxy that has none. Waiters keep their
// order but find their grant by asking, and a holder hears of a forced release
// only at its next renewal.
func WithPolling() Option {
	return option(func(c *engine.Config) error {
		c.Store.Polling = true
		return nil
	})
}

// WithReplicas counts a grant or a renewal only once n replicas have it, so that
// a failover to one of them keeps the lock. An acquire that they do not confirm
// within timeout fails with [ErrNotReplicated]. A hand-over between processes then
// costs a round trip.
func WithReplicas(n int, timeout time.Duration) Option {
	return option(func(c *engine.Config) error {
		if n < 1 {
			return engine.Invalid("the number of replicas is %d, under 1", n)
		}
		c.Store.Replicas = n
		c.Store.ReplicaTimeout = timeout
		return engine.CheckDuration("replica timeout", timeout, time.Millisecond)
	})
}
