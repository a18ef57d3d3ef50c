package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

const (
	// width is that of the time axis. A line then fits 80 columns.
	width = 30

	waiting, holding, other, renewal = '░', '█', '─', '◆'
)

// chart draws traces against one time axis.
type chart struct {
	strings.Builder
	start    time.Time
	length   time.Duration
	children map[trace.SpanID][]sdktrace.ReadOnlySpan // the roots are under the zero id
	titles   map[trace.TraceID]string
}

func waterfall(spans []sdktrace.ReadOnlySpan) string {
	if len(spans) == 0 {
		return "No span was sampled: see OTEL_TRACES_SAMPLER.\n"
	}
	slices.SortStableFunc(spans, func(a, b sdktrace.ReadOnlySpan) int { return a.StartTime().Compare(b.StartTime()) })
	c := &chart{start: spans[0].StartTime(), children: map[trace.SpanID][]sdktrace.ReadOnlySpan{}, titles: map[trace.TraceID]string{}}
	for _, span := range spans {
		c.length = max(c.length, span.EndTime().Sub(c.start))
		c.children[span.Parent().SpanID()] = append(c.children[span.Parent().SpanID()], span)
		if !span.Parent().IsValid() {
			c.titles[span.SpanContext().TraceID()] = span.Name()
		}
	}
	fmt.Fprintf(c, "%-17s0%*d ms\n", "", width-4, c.length.Milliseconds())
	for _, root := range c.children[trace.SpanID{}] {
		c.draw(root, "")
		c.WriteString("\n")
	}
	fmt.Fprintf(c, "%c waiting   %c holding   %c renewal   \"behind\" is a link to the holder's trace\n", waiting, holding, renewal)
	return c.String()
}

func (c *chart) draw(span sdktrace.ReadOnlySpan, indent string) {
	took := span.EndTime().Sub(span.StartTime()).Milliseconds()
	line := fmt.Sprintf("%-17s%s %4d ms  %s", indent+span.Name(), c.bar(span), took, c.notes(span))
	c.WriteString(strings.TrimRight(line, " ") + "\n")
	for _, child := range c.children[span.SpanContext().SpanID()] {
		c.draw(child, indent+"  ")
	}
}

func (c *chart) column(t time.Time) int { return int((t.Sub(c.start)*width + c.length/2) / c.length) }

func (c *chart) bar(span sdktrace.ReadOnlySpan) string {
	fill := other
	switch span.Name() {
	case "baton.wait":
		fill = waiting
	case "baton.hold":
		fill = holding
	}
	bar := slices.Repeat([]rune{' '}, width)
	for i := c.column(span.StartTime()); i < c.column(span.EndTime()); i++ {
		bar[i] = fill
	}
	for _, event := range span.Events() {
		bar[min(c.column(event.Time), width-1)] = renewal
	}
	return string(bar)
}

// notes names whom a wait was behind, and any outcome but the usual ones.
func (c *chart) notes(span sdktrace.ReadOnlySpan) string {
	var notes []string
	for _, link := range span.Links() {
		if slices.Contains(link.Attributes, attribute.String("baton.link", "queued_behind")) {
			notes = append(notes, "behind "+c.titles[link.SpanContext.TraceID()])
		}
	}
	attrs := attribute.NewSet(span.Attributes()...)
	if outcome, ok := attrs.Value("baton.outcome"); ok && outcome.AsString() != "acquired" && outcome.AsString() != "released" {
		notes = append(notes, outcome.AsString())
	}
	return strings.Join(notes, ", ")
}
