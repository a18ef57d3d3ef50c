package events

import (
	"context"
	"log/slog"
	"strconv"

	"github.com/batonlock/baton/hooks"
)

// logger writes faults as warnings, a harmless recovery as information, and the
// rest at debug level.
type logger struct{ *slog.Logger }

func level(e *hooks.Event) slog.Level {
	switch {
	case faulty(e):
		return slog.LevelWarn
	case e.Kind == hooks.Recovery:
		return slog.LevelInfo
	default:
		return slog.LevelDebug
	}
}

func (l logger) wants(ctx context.Context, e hooks.Event) bool { return l.Enabled(ctx, level(&e)) }

func (l logger) write(ctx context.Context, e hooks.Event) {
	r := slog.NewRecord(e.Time, level(&e), "baton: "+string(e.Kind), 0)
	add := func(when bool, attrs ...slog.Attr) {
		if when {
			r.AddAttrs(attrs...)
		}
	}
	add(e.Lock != "", slog.String("lock", e.Name), slog.String("kind", string(e.Lock)), slog.Duration("waited", e.Waited))
	add(e.Names != nil, slog.Int("names", len(e.Names)))
	add(e.Group != "", slog.String("group", e.Group))
	add(e.Label != "", slog.String("label", e.Label))
	add(e.Place != "", slog.String("place", e.Place))
	add(e.Fence != 0, slog.String("fence", strconv.FormatInt(e.Fence, 10)))
	add(e.Fence != 0 || e.Held > 0, slog.Duration("held", e.Held), slog.Int("renewals", e.Renewals))
	add(e.Kind == hooks.Recovery, slog.Duration("paused", e.Paused), slog.Int("restored", e.Restored), slog.Int("lost", e.Lost))
	add(e.Outcome != "", slog.String("outcome", string(e.Outcome)))
	add(e.Err != nil, slog.Any("error", e.Err))
	_ = l.Handler().Handle(ctx, r) // as slog.Logger does
}
