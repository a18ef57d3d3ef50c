package events_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/locktest"
)

// eventful makes a client see a release, contention, a bad call and a loss, and
// closes it. It returns the fence of the release.
func eventful(t *testing.T, c *client.Client) int64 {
	t.Helper()
	lease := lock(t, c, "sku:42", client.WithLabel("checkout"))
	_, _ = c.TryLock(t.Context(), "sku:42")
	unlock(t, lease)
	_, _ = c.Lock(t.Context(), "")
	lost := lock(t, c, "job")
	require.NoError(t, c.ForceRelease(t.Context(), "job", "stuck"))
	receive(t, lost.Context().Done())
	require.NoError(t, c.Close())
	return lease.Fence()
}

func logged(t *testing.T, level slog.Level, open func(...client.Option) *client.Client) (lines []string, records []map[string]any, fence int64) {
	t.Helper()
	var out bytes.Buffer
	logger := slog.New(slog.NewJSONHandler(&out, &slog.HandlerOptions{Level: level}))
	fence = eventful(t, open(client.WithLogger(logger), client.WithGroup(beforeColon)))
	for line := range bytes.Lines(out.Bytes()) {
		var r map[string]any
		require.NoError(t, json.Unmarshal(line, &r))
		lines, records = append(lines, fmt.Sprint(r["level"], " ", r["msg"], " ", r["outcome"])), append(records, r)
	}
	return lines, records, fence
}

func TestTheLoggerWarnsOfFaultsOnly(t *testing.T) {
	// In memory the reason for a loss cannot come before the client has subscribed.
	inFakeTime(t, func(t *testing.T, mem *locktest.Memory) {
		lines, records, _ := logged(t, slog.LevelInfo, mem.Client)
		require.Equal(t, []string{"WARN baton: failure refused", "WARN baton: lost lost"}, lines)
		assert.Contains(t, records[1]["error"], "stuck")
	})
}

func TestTheLoggerHasEveryEventAtDebugLevel(t *testing.T) {
	t.Parallel()
	lines, records, fence := logged(t, slog.LevelDebug, func(opts ...client.Option) *client.Client { return locktest.New(t, opts...) })
	require.Equal(t, []string{
		"DEBUG baton: success acquired", "DEBUG baton: failure busy", "DEBUG baton: release released",
		"WARN baton: failure refused", "DEBUG baton: success acquired", "WARN baton: lost lost",
	}, lines)
	release := records[2]
	assert.Subset(t, release, map[string]any{
		"lock": "sku:42", "kind": "mutex", "group": "sku", "label": "checkout", "renewals": 0.0,
		"fence": fmt.Sprint(fence), // a JSON number would round it
	})
	assert.Positive(t, release["waited"])
	assert.Positive(t, release["held"])
}

// It is not parallel, since it replaces the default logger.
func TestNothingIsLoggedWithoutALogger(t *testing.T) {
	var out bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug})))
	eventful(t, locktest.New(t))
	eventful(t, locktest.New(t, client.WithLogger(nil), harness.OnEvery(func(context.Context, hooks.Event) { panic("boom") })))
	assert.Empty(t, out.String())
}

func TestAStuckLoggerHarmsNoLock(t *testing.T) {
	inFakeTime(t, func(t *testing.T, mem *locktest.Memory) {
		var j journal
		unread, w := io.Pipe()
		c := mem.Client(j.Option(), client.WithLogger(slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelDebug}))))
		defer unread.Close()
		lease := lock(t, c, "a", client.WithTTL(shortTTL))
		j.await(t, hooks.Renew, 4)
		unlock(t, lease)
	})
}

func TestNoSecretReachesALogOrASpan(t *testing.T) {
	t.Parallel()
	var out bytes.Buffer
	s := newSpans()
	server := testenv.NewRedis(t, "--requirepass", "secret-password")
	c := newClient(t, server.Client(), s.option(),
		client.WithLogger(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))))
	unlock(t, lock(t, c, "a", client.WithOwner("secret-token"), client.WithContent("secret-content")))
	server.Kill()
	_, err := c.Lock(t.Context(), "a", client.WithMaxWait(500*time.Millisecond))
	require.Error(t, err)
	require.NoError(t, c.Close())
	require.Equal(t, 1, strings.Count(out.String(), "baton: failure"))
	for _, span := range s.Ended() {
		fmt.Fprintln(&out, attributesOf(span.Attributes()), span.Status())
	}
	assert.NotContains(t, out.String(), "secret")
}
