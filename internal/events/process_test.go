package events_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"log"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/harness"
)

type job struct{ Addr, Prefix string }

// report is what a tracing backend would know of one process's request.
type report struct {
	TraceID string
	Held    time.Duration
	Ahead   string
	// Links maps the role of each of the wait's links to the trace that it leads to.
	Links map[string]string
}

// lockOnce is a process that says "wait" if it queues and "held" when it holds,
// holds until its input ends, and prints its report.
func lockOnce(j job) {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	s := newSpans()
	say := func(v any) { must(json.NewEncoder(os.Stdout).Encode(v)) }
	c, err := client.New(redis.NewClient(&redis.Options{Addr: j.Addr}), client.WithPrefix(j.Prefix), s.option(),
		client.WithHooks(hooks.Hooks{
			OnWait:    func(context.Context, hooks.Event) { say("wait") },
			OnSuccess: func(context.Context, hooks.Event) { say("held") },
		}))
	must(err)
	ctx, request := s.start(context.Background(), "request")
	must(c.Do(ctx, "sku:42", func(context.Context) error {
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	}))
	must(c.Close())

	wait, hold := s.named("baton.wait")[0], s.named("baton.hold")[0]
	r := report{
		TraceID: request.SpanContext().TraceID().String(),
		Held:    hold.EndTime().Sub(hold.StartTime()),
		Ahead:   attributesOf(wait.Attributes())["baton.ahead"],
		Links:   map[string]string{},
	}
	for _, link := range wait.Links() {
		r.Links[attributesOf(link.Attributes)["baton.link"]] = link.SpanContext.TraceID().String()
	}
	say(r)
}

func TestALongHoldInAnotherProcessIsFoundFromTheWaitSpan(t *testing.T) {
	t.Parallel()
	const longHold = 600 * time.Millisecond
	j := job{sharedRedis(t).Addr(), rand.Text()}
	start := func(until string) *harness.Child {
		child := harness.Spawn(t, harness.Self(j))
		require.Equal(t, until, child.Line(t))
		return child
	}
	finish := func(child *harness.Child) (r report) {
		require.NoError(t, child.Finish())
		child.Decode(t, &r)
		return r
	}
	first := start(`"held"`)
	second := start(`"wait"`)
	third := start(`"wait"`)
	short := finish(first)
	require.Equal(t, `"held"`, second.Line(t))
	time.Sleep(longHold)
	long := finish(second)
	require.Equal(t, `"held"`, third.Line(t))
	victim := finish(third)

	assert.Empty(t, short.Links)
	assert.Equal(t, map[string]string{"queued_behind": short.TraceID, "handed_over": short.TraceID}, long.Links)
	assert.Equal(t, map[string]string{"queued_behind": short.TraceID, "handed_over": long.TraceID}, victim.Links)
	assert.Equal(t, []string{"1", "2"}, []string{long.Ahead, victim.Ahead})
	assert.GreaterOrEqual(t, long.Held, longHold)
}
