package hooks_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"strings"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/locktest"
)

func ExampleHooks() {
	server, err := locktest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	ctx, rdb := context.Background(), server.Client()

	c, err := client.New(rdb, client.WithHooks(hooks.Hooks{
		OnFailure: func(_ context.Context, e hooks.Event) {
			fmt.Println("did not get", e.Name+":", e.Outcome)
		},
		OnLost: func(_ context.Context, e hooks.Event) {
			fmt.Println("no longer holds", e.Name+":", e.Outcome)
		},
	}))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close() // waits for the hooks to catch up

	lease, err := c.Lock(ctx, "sku:42")
	if err != nil {
		log.Fatal(err)
	}
	_, _ = c.TryLock(ctx, "sku:42")
	if err := c.ForceRelease(ctx, "sku:42", "stuck"); err != nil {
		log.Fatal(err)
	}
	<-lease.Context().Done()
	// Output:
	// did not get sku:42: busy
	// no longer holds sku:42: lost
}

// Without the two provider options, spans and metrics go to the global providers.
func Example_telemetry() {
	server, err := locktest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	ctx, rdb := context.Background(), server.Client()
	recorder := tracetest.NewSpanRecorder()
	tracerProvider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	meterProvider := sdkmetric.NewMeterProvider()

	c, err := client.New(rdb,
		client.WithTracerProvider(tracerProvider),
		client.WithMeterProvider(meterProvider),
		client.WithLogger(slog.Default()),
		client.WithGroup(func(name string) string {
			group, _, _ := strings.Cut(name, ":") // "sku" for "sku:42"
			return group
		}))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	err = c.Do(ctx, "sku:42", func(ctx context.Context) error {
		_, span := tracerProvider.Tracer("shop").Start(ctx, "update stock") // a child of baton.hold
		span.End()
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, span := range recorder.Ended() {
		fmt.Println(span.Name())
	}
	// Output:
	// baton.wait
	// update stock
	// baton.hold
}
