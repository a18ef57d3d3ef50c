package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
)

var columns = []metric{rate, p50, p99, worst, jain, cpu, trips, bus, hold, holders, overlaps}

// A printer lays results out for a terminal, or as Markdown.
type printer struct {
	out      io.Writer
	markdown bool
}

func (p printer) printf(format string, args ...any) { _, _ = fmt.Fprintf(p.out, format, args...) }

func (p printer) list() {
	var rows []table.Row
	for _, w := range workloads {
		rows = append(rows, table.Row{w.Name, w, strings.Join(w.peers, " ")})
	}
	for _, s := range scaleChecks {
		rows = append(rows, table.Row{s.name, s.title, ""})
	}
	p.table("Workloads", table.Row{"name", "shape", "contenders beside " + batonName}, rows, 3)
}

// outcome gives every contender's figures on one workload; a scale check has none.
func (p printer) outcome(o outcome) {
	if o.Error != "" {
		p.printf("%s failed: %s\n\n", o.Name, o.Error)
	}
	header := table.Row{"contender"}
	shown := slices.DeleteFunc(slices.Clone(columns), func(m metric) bool {
		return !slices.ContainsFunc(o.Rows, func(r row) bool { _, has := r.Median[m]; return has })
	})
	for _, m := range shown {
		header = append(header, m)
	}
	var rows []table.Row
	for _, r := range o.Rows {
		cells := table.Row{r.Contender}
		for _, m := range shown {
			cells = append(cells, number(r.Median[m]))
		}
		rows = append(rows, cells)
	}
	title := fmt.Sprintf("%s: %s (measured round trip %s ms)", o.Name, o.Title, number(o.RoundTrip))
	p.table(title, header, rows, 1)
	p.timings(o)
}

func (p printer) timings(o outcome) {
	var rows []table.Row
	for _, t := range o.Timings {
		cells := table.Row{t.What, t.Size}
		for _, took := range t.Millis {
			cells = append(cells, map[bool]string{true: number(took), false: "failed"}[took > 0])
		}
		rows = append(rows, cells)
	}
	p.table(o.Name+": "+o.Title, table.Row{"call or shape", "usual size", "Redis ms", "at 10×", "MariaDB ms", "at 10×"}, rows, 2)
}

// summary sets Baton beside the best peer of each workload, and then beside its targets.
func (p printer) summary(r results) {
	var ratios, checks []table.Row
	for _, o := range r.Outcomes {
		if baton, peer := o.rivals(); baton.Median != nil && peer.Median != nil {
			b, q := baton.Median, peer.Median
			ratios = append(ratios, table.Row{
				o.Name, peer.Contender, number(b[rate]), number(q[rate]), number(b[rate]/q[rate]) + "×",
				number(b[p99]), number(q[p99]),
			})
		}
		for _, c := range o.Checks {
			limit, verdict := "", ""
			if c.Bound != "" {
				limit = fmt.Sprintf("%s %.4g", c.Bound, c.Limit)
				verdict = map[bool]string{true: "met", false: "MISSED"}[c.Met]
			}
			checks = append(checks, table.Row{o.Name, c.What, number(c.Value), limit, verdict})
		}
	}
	p.table("Baton against the best peer that ran",
		table.Row{"workload", "best peer", "Baton locks/s", "peer locks/s", "ratio", "Baton p99 ms", "peer p99 ms"}, ratios, 2)
	p.table("Targets", table.Row{"workload", "figure", "measured", "target", "verdict"}, checks, 2)
	p.printf("Median of %d × %v. %s.\n", r.Rounds, r.Duration, r.Machine)
}

// table aligns the columns after the first labels ones to the right.
func (p printer) table(title string, header table.Row, rows []table.Row, labels int) {
	if len(rows) == 0 {
		return
	}
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	t.AppendHeader(header)
	t.AppendRows(rows)
	var configs []table.ColumnConfig
	for i := labels; i < len(header); i++ {
		configs = append(configs, table.ColumnConfig{Number: i + 1, Align: text.AlignRight})
	}
	t.SetColumnConfigs(configs)
	if p.markdown {
		p.printf("### %s\n\n%s\n\n", title, t.RenderMarkdown())
	} else {
		p.printf("%s\n%s\n\n", title, t.Render())
	}
}

// number rounds to three significant digits, but never before the point.
func number(v float64) string {
	if v == math.Trunc(v) || math.Abs(v) >= 100 {
		return humanize.Commaf(math.Round(v))
	}
	return fmt.Sprintf("%.*f", 2-int(math.Floor(math.Log10(math.Abs(v)))), v)
}
