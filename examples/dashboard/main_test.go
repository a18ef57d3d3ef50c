package main

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"math"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/examples/internal/demo"
)

const (
	patience = 90 * time.Second
	poll     = 500 * time.Millisecond
)

// need skips the test if program is not installed, or fails it in CI.
func need(t *testing.T, program string) {
	t.Helper()
	_, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	require.NoError(t, err)
}

func TestAlertsPassTheirRuleTests(t *testing.T) {
	t.Parallel()
	need(t, "promtool")
	out, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", "alerts_test.yml").CombinedOutput()
	require.NoError(t, err, "%s", out)

	tests, err := os.ReadFile("alerts_test.yml")
	require.NoError(t, err)
	for _, alert := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(string(alerts), -1) {
		assert.Contains(t, string(tests), "alertname: "+alert[1])
	}
}

// server is the example's Prometheus.
type server struct{ promv1.API }

func startExample(t *testing.T) server {
	need(t, "prometheus")
	urls, done := make(chan string, 1), make(chan struct{})
	go func() {
		defer close(done)
		assert.NoError(t, demo.Run(t.Context(), "", io.Discard, func(ctx context.Context, env *demo.Env) error {
			return run(ctx, env, "127.0.0.1:0", func(url string) { urls <- url })
		}))
	}()
	t.Cleanup(func() { <-done })
	select {
	case <-done:
		require.FailNow(t, "the example ended")
		return server{}
	case url := <-urls:
		c, err := api.NewClient(api.Config{Address: url})
		require.NoError(t, err)
		return server{promv1.NewAPI(c)}
	}
}

// await returns the result of query once it has samples, all of them numbers.
func (s server) await(t *testing.T, query string) (samples model.Vector) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		value, _, _, err := s.Query(t.Context(), query, time.Time{})
		require.NoError(c, err)
		samples = value.(model.Vector)
		require.NotEmpty(c, samples)
		for _, sample := range samples {
			assert.False(c, math.IsNaN(float64(sample.Value)))
		}
	}, patience, poll, query)
	return samples
}

// alertQueries maps each alert that Prometheus has loaded to its query.
func (s server) alertQueries(t *testing.T) map[string]string {
	rules, err := s.Rules(t.Context(), nil)
	require.NoError(t, err)
	require.Len(t, rules.Groups, 1)
	queries := map[string]string{}
	for _, rule := range rules.Groups[0].Rules {
		alert := rule.(promv1.AlertingRule)
		queries[alert.Name] = alert.Query
	}
	return queries
}

type dashboard struct {
	Templating struct {
		List []struct{ Type, Query string }
	}
	Panels []struct {
		Type, Title string
		Targets     []struct{ Expr, LegendFormat string }
	}
}

func readDashboard(t *testing.T) (d dashboard) {
	data, err := os.ReadFile("dashboard.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &d))
	require.NotEmpty(t, d.Panels)
	return d
}

// variables does what Grafana does when every variable is set to All.
var variables = strings.NewReplacer("$job", ".*", "$group", ".*", "$__rate_interval", "1m")

func TestTheExampleOnARealPrometheus(t *testing.T) {
	t.Parallel()
	s := startExample(t)

	t.Run("every panel has data, with the labels of its legend", func(t *testing.T) {
		for _, panel := range readDashboard(t).Panels {
			assert.Equal(t, panel.Type == "row", len(panel.Targets) == 0, panel.Title)
			for _, target := range panel.Targets {
				samples := s.await(t, variables.Replace(target.Expr))
				for _, label := range regexp.MustCompile(`{{(\w+)}}`).FindAllStringSubmatch(target.LegendFormat, -1) {
					assert.Contains(t, samples[0].Metric, model.LabelName(label[1]), panel.Title)
				}
			}
		}
	})
	t.Run("every variable has values", func(t *testing.T) {
		for _, variable := range readDashboard(t).Templating.List {
			if variable.Type == "query" {
				parts := regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`).FindStringSubmatch(variable.Query)
				require.NotNil(t, parts, variable.Query)
				s.await(t, parts[1]+"{"+parts[2]+`!=""}`)
			}
		}
	})
	t.Run("every metric that an alert names exists", func(t *testing.T) {
		queries := strings.Join(slices.Collect(maps.Values(s.alertQueries(t))), " ")
		for _, name := range regexp.MustCompile(`baton_\w+_(total|seconds|bucket)\b`).FindAllString(queries, -1) {
			s.await(t, name)
		}
	})
	t.Run("the stuck key alerts and is named, while the others sell", func(t *testing.T) {
		sooner := strings.ReplaceAll(s.alertQueries(t)["BatonLockIsStuck"], "> 30", "> 7")
		s.await(t, "("+sooner+`) and on (baton_lock_group) baton_waiters{baton_lock_group="sku"}`)
		s.await(t, `rate(baton_acquires_total{baton_lock_group="sku", baton_outcome="acquired"}[5s]) > 0`)
		hottest := s.await(t, "topk(1, sum by (baton_lock_name) (baton_hot_waiters))")[0]
		assert.EqualValues(t, stuckSKU, hottest.Metric["baton_lock_name"])
		assert.InDelta(t, stuckBuyers, float64(hottest.Value), 0, "the sum of both clients")
	})
	t.Run("the shop's other faults alert", func(t *testing.T) {
		for _, alert := range []string{"BatonDeadlock", "BatonLeaseLost", "BatonServerLostData"} {
			s.await(t, `ALERTS{alertstate="firing", alertname="`+alert+`"}`)
		}
	})
}
