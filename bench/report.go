package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
)

// A printer lays results out for a terminal, or as Markdown.
type printer struct {
	out      io.Writer
	markdown bool
}

func (p printer) printf(format string, args ...any) { _, _ = fmt.Fprintf(p.out, format, args...) }

func (p printer) list(parts []part) {
	g := grid{title: "Workloads", header: table.Row{"name", "shape", "contenders"}, labels: 3}
	for _, part := range parts {
		g.rows = append(g.rows, table.Row{part.name, part.title, strings.Join(part.contenders, " ")})
	}
	p.grid(g)
}

// outcome gives all the figures of one part, and its targets.
func (p printer) outcome(o outcome) {
	remark := fmt.Sprint("took ", o.Took.Round(time.Second))
	if o.RoundTrip > 0 {
		remark += fmt.Sprintf("; measured round trip %s ms", number(o.RoundTrip))
	}
	p.heading(fmt.Sprintf("%s: %s (%s)", o.Name, o.Title, remark))
	if o.Error != "" {
		p.printf("%s failed: %s\n\n", o.Name, o.Error)
	}
	p.grid(o.details())
	p.grid(o.verdicts())
}

func (p printer) summary(r results) {
	for _, g := range r.summaries() {
		p.grid(g)
	}
	var took time.Duration
	for _, o := range r.Outcomes {
		took += o.Took
	}
	p.printf("Median of %d × %v. %s. Took %v.\n", r.Rounds, r.Duration, r.Machine, took.Round(time.Second))
}

func (p printer) heading(title string) {
	if p.markdown {
		p.printf("### %s\n\n", title)
	} else {
		p.printf("%s\n", title)
	}
}

func (p printer) grid(g grid) {
	if len(g.rows) == 0 {
		return
	}
	if g.title != "" {
		p.heading(g.title)
	}
	if p.markdown {
		p.printf("%s\n\n", g.writer().RenderMarkdown())
	} else {
		p.printf("%s\n\n", strings.ReplaceAll(g.writer().Render(), "`", " "))
	}
}

func (g grid) writer() table.Writer {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	t.AppendHeader(g.header)
	t.AppendRows(g.rows)
	var configs []table.ColumnConfig
	for i := g.labels; i < len(g.header); i++ {
		configs = append(configs, table.ColumnConfig{Number: i + 1, Align: text.AlignRight})
	}
	t.SetColumnConfigs(configs)
	return t
}

// fillPage replaces what stands between "<!-- bench:ID -->" and "<!-- /bench -->"
// in a Markdown file with the table of that ID. It leaves a table alone if none
// of its parts ran.
func fillPage(r results, path string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	places := 0
	for _, g := range r.summaries() {
		opening := "<!-- bench:" + g.id + " -->"
		place := regexp.MustCompile(`(?s)` + opening + `.*?<!-- /bench -->`)
		places += len(place.FindAllIndex(page, -1))
		if len(g.rows) > 0 {
			page = place.ReplaceAllLiteral(page, []byte(opening+"\n\n"+g.writer().RenderMarkdown()+"\n\n<!-- /bench -->"))
		}
	}
	if places == 0 {
		return fmt.Errorf("%s has no place for a table, such as <!-- bench:faults --> <!-- /bench -->", path)
	}
	return os.WriteFile(path, page, 0o644)
}

// number rounds to three significant digits, but never before the point.
func number(v float64) string {
	if v == math.Trunc(v) || math.Abs(v) >= 100 {
		return humanize.Commaf(math.Round(v))
	}
	return fmt.Sprintf("%.*f", 2-int(math.Floor(math.Log10(math.Abs(v)))), v)
}
