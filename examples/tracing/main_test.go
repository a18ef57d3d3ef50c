package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/batonlock/baton/examples/internal/demo"
)

// TestMain keeps the tests away from any collector that the environment names.
func TestMain(m *testing.M) {
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

func TestItPrintsAWaterfallWithNoSetUp(t *testing.T) {
	out, err := demo.InFakeTime(t, run)
	require.NoError(t, err, out)
	assert.Len(t, strings.Split(out, "\n  baton.wait"), len(orders)+1)
	assert.Regexp(t, `░ +\d+ ms  behind order \d`, out)
	assert.Regexp(t, `baton.hold .*█.*\n    update stock`, out)
	assert.NotContains(t, out, "Exported")
}

func TestTheWaterfallIsToScale(t *testing.T) {
	recorder, start := tracetest.NewSpanRecorder(), time.Now()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test")
	at := func(n int) trace.SpanEventOption { return trace.WithTimestamp(start.Add(time.Duration(n) * ms)) }
	ctx, first := tracer.Start(t.Context(), "first", at(0))
	_, hold := tracer.Start(ctx, "baton.hold", at(0))
	hold.AddEvent("renew", at(100))
	hold.End(at(200))
	first.End(at(300))
	behind := trace.Link{SpanContext: hold.SpanContext(), Attributes: []attribute.KeyValue{attribute.String("baton.link", "queued_behind")}}
	ctx, second := tracer.Start(t.Context(), "second", at(50))
	_, wait := tracer.Start(ctx, "baton.wait", at(50), trace.WithLinks(behind))
	wait.SetAttributes(attribute.String("baton.outcome", "timeout"))
	wait.End(at(150))
	second.End(at(150))

	assert.Contains(t, "\n"+waterfall(recorder.Ended()), `
                 0                       300 ms
first            ──────────────────────────────  300 ms
  baton.hold     ██████████◆█████████            200 ms

second                ──────────                 100 ms
  baton.wait          ░░░░░░░░░░                 100 ms  behind first, timeout
`)
	assert.Contains(t, waterfall(nil), "No span")
}

// receiver is an OTLP/HTTP endpoint that wants a token.
type receiver struct {
	mu       sync.Mutex
	services []string
	spans    map[string][]*otlp.Span
}

func startReceiver(t *testing.T) (*receiver, string) {
	r, mux := &receiver{spans: map[string][]*otlp.Span{}}, http.NewServeMux()
	mux.HandleFunc("POST /v1/traces", func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("token") != "test" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		var export collector.ExportTraceServiceRequest
		body, err := io.ReadAll(req.Body)
		assert.NoError(t, err)
		assert.NoError(t, proto.Unmarshal(body, &export))
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, batch := range export.ResourceSpans {
			r.services = append(r.services, batch.Resource.String())
			for _, scope := range batch.ScopeSpans {
				for _, span := range scope.Spans {
					r.spans[span.Name] = append(r.spans[span.Name], span)
				}
			}
		}
	})
	server := httptest.NewUnstartedServer(mux)
	server.Config.SetKeepAlivesEnabled(false) // an idle connection would stop the fake clock
	server.Start()
	t.Cleanup(server.Close)
	return r, server.URL
}

func TestItExportsWhereTheStandardVariablesSay(t *testing.T) {
	for variable, path := range map[string]string{"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "/v1/traces"} {
		t.Run(variable, func(t *testing.T) {
			r, url := startReceiver(t)
			t.Setenv(variable, url+path)
			t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "token=test")
			t.Setenv("OTEL_SERVICE_NAME", "my-shop")
			out, err := demo.InFakeTime(t, run)
			require.NoError(t, err, out)
			assert.Contains(t, out, "Exported")

			r.mu.Lock()
			defer r.mu.Unlock()
			require.Len(t, r.spans["baton.wait"], len(orders))
			assert.Len(t, r.spans["baton.hold"], strings.Count(out, "baton.hold"))
			assert.Contains(t, r.services[0], "my-shop")
			var holders, linked [][]byte
			for _, hold := range r.spans["baton.hold"] {
				holders = append(holders, hold.TraceId)
			}
			for _, wait := range r.spans["baton.wait"] {
				for _, link := range wait.Links {
					assert.NotEqual(t, wait.TraceId, link.TraceId)
					linked = append(linked, link.TraceId)
				}
			}
			assert.NotEmpty(t, linked)
			assert.Subset(t, holders, linked)
		})
	}
}

func TestAnExportThatCannotWorkIsAnError(t *testing.T) {
	_, url := startReceiver(t)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
	_, err := demo.InFakeTime(t, run)
	assert.ErrorContains(t, err, "401")
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
	assert.ErrorContains(t, demo.Run(t.Context(), "", io.Discard, run), "not gRPC")
}
