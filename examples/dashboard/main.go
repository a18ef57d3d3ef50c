// Dashboard runs a shop whose locks go wrong in every way that Baton can show,
// and a Prometheus server that scrapes it and evaluates alerts.yml. It needs the
// program prometheus on the PATH, and runs until it is interrupted:
//
//	go run -C examples/dashboard .
//
// To see the panels, add the address that it prints to Grafana as a data source,
// and import dashboard.json.
package main

import (
	"context"
	"flag"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:0", "`address` for Prometheus to listen on; port 0 is any free one")
	demo.Main(func(ctx context.Context, env *demo.Env) error {
		return run(ctx, env, *listen, func(url string) {
			env.Printf("Prometheus is at %s. Add it to Grafana, and import dashboard.json.\n", url)
			env.Printf("%s is stuck, so BatonLockIsStuck fires in 90 seconds: %s/alerts\n", stuckSKU, url)
			env.Printf("Press Ctrl-C to stop.\n")
		})
	})
}

// run calls ready with Prometheus's URL, and keeps the shop open until ctx ends.
func run(ctx context.Context, env *demo.Env, listen string, ready func(url string)) error {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		return err
	}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	metrics := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})

	// Two clients stand for two pods.
	pods, err := env.Clients(2, client.WithMeterProvider(provider), client.WithGroup(beforeColon))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: metrics, ReadHeaderTimeout: time.Second}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // Prometheus reports a target that is down

	url, stop, err := startPrometheus(ctx, listen, listener.Addr().String())
	if err != nil {
		return err
	}
	defer stop()
	ready(url)
	runShop(ctx, env, pods)
	return nil
}

func beforeColon(name string) string {
	group, _, _ := strings.Cut(name, ":")
	return group
}
