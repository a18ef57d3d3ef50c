// Tracing has four orders contend for one lock, each in a client of its own as
// if in four processes, and prints their traces as a waterfall. It is a module
// of its own, so run it from its directory:
//
//	go run -C examples/tracing .
//
// With OTEL_EXPORTER_OTLP_ENDPOINT or OTEL_EXPORTER_OTLP_TRACES_ENDPOINT set, it
// also exports them over OTLP/HTTP.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
)

const (
	lockName = "sku:42"
	ms       = time.Millisecond
)

var orders = []struct{ arrives, waitsAtMost, works time.Duration }{
	{0, time.Minute, 400 * ms},
	{100 * ms, time.Minute, 200 * ms},
	{150 * ms, 150 * ms, 100 * ms}, // gives up
	{480 * ms, time.Minute, 150 * ms},
}

func main() { demo.Main(run) }

func run(ctx context.Context, env *demo.Env) error {
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "baton-example")), resource.WithFromEnv())
	if err != nil {
		return err
	}
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(service), sdktrace.WithSpanProcessor(recorder))
	defer func() { _ = provider.Shutdown(ctx) }() // ForceFlush has reported any error
	exporting, err := addOTLP(ctx, provider)
	if err != nil {
		return err
	}

	// A program that calls otel.SetTracerProvider needs no option. The short TTL
	// makes a renewal show.
	clients, err := env.Clients(len(orders), client.WithTracerProvider(provider), client.WithTTL(900*ms))
	if err != nil {
		return err
	}
	err = demo.Parallel(len(orders), func(i int) error { return placeOrder(ctx, provider.Tracer("shop"), clients[i], i) })
	if err != nil {
		return err
	}
	env.Printf("%d orders, each in a client of its own, want the lock %s.\n\n%s\n", len(orders), lockName, waterfall(recorder.Ended()))

	if !exporting {
		env.Printf("Set OTEL_EXPORTER_OTLP_ENDPOINT, say to http://localhost:4318, to export these.\n")
		return nil
	}
	if err := provider.ForceFlush(ctx); err != nil {
		return fmt.Errorf("exporting over OTLP: %w", err)
	}
	env.Printf("Exported %d spans over OTLP.\n", len(recorder.Ended()))
	return nil
}

// addOTLP adds an exporter if the environment names an endpoint. The exporter
// reads that, and its other settings, itself.
func addOTLP(ctx context.Context, provider *sdktrace.TracerProvider) (added bool, err error) {
	setting := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	if setting("ENDPOINT") == "" {
		return false, nil
	}
	if setting("PROTOCOL") == "grpc" {
		return false, errors.New("this example exports OTLP over HTTP (usually port 4318), not gRPC")
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return false, err
	}
	provider.RegisterSpanProcessor(sdktrace.NewBatchSpanProcessor(exporter))
	return true, nil
}

func placeOrder(ctx context.Context, tracer trace.Tracer, c *client.Client, i int) error {
	order := orders[i]
	time.Sleep(order.arrives)
	ctx, span := tracer.Start(ctx, fmt.Sprint("order ", i+1))
	defer span.End()

	err := c.Do(ctx, lockName, func(ctx context.Context) error {
		_, span := tracer.Start(ctx, "update stock") // a child of baton.hold
		defer span.End()
		time.Sleep(order.works)
		return nil
	}, client.WithMaxWait(order.waitsAtMost))
	if errors.Is(err, client.ErrWaitTimeout) {
		return nil // its trace shows it
	}
	return err
}
