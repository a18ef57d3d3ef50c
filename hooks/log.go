package hooks

import (
	"context"
	"log/slog"
	"strconv"
)

// logger writes faults as warnings, and the rest at debug level.
type logger struct{ *slog.Logger }

func level(e *Event) slog.Level {
	if e.faulty() {
		return slog.LevelWarn
	}
	return slog.LevelDebug
}

func (l logger) wants(ctx context.Context, e Event) bool { return l.Enabled(ctx, level(&e)) }

func (l logger) write(ctx context.Context, e Event) {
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
	add(e.Fence != 0, slog.String("fence", strconv.FormatInt(e.Fence, 10)), slog.Duration("held", e.Held), slog.Int("renewals", e.Renewals))
	add(e.Outcome != "", slog.String("outcome", string(e.Outcome)))
	add(e.Err != nil, slog.Any("error", e.Err))
	_ = l.Handler().Handle(ctx, r) // as slog.Logger does
}
