package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
)

// A grid is a table before it is laid out.
type grid struct {
	id     string // names its place in a page; see fillPage
	title  string
	header table.Row
	rows   []table.Row
	labels int // how many columns are text; the rest align to the right
}

// summaries returns the tables of docs/performance.md. Those of parts that did not run have no rows.
func (r results) summaries() []grid {
	return []grid{
		r.comparisons(oneLock, "One lock"),
		r.comparisons(severalNames, "Several names"),
		r.comparisons(lingering, "Linger"),
		r.comparisons(primitives, "Other primitives, and MySQL"),
		r.loads(),
		r.overloads(),
		r.stampedes(),
		r.faults(),
		r.scale(),
		r.calls(),
		r.missed(),
	}
}

func code(s string) string { return "`" + s + "`" }

// comparisons sets Baton beside the best peer, or beside its own variant.
func (r results) comparisons(s section, title string) grid {
	g := grid{id: string(s), title: title, labels: 3}
	g.header = table.Row{"Row", "Workload", "Compared with", "Baton, locks/s", "Other, locks/s", "Ratio", "p99 wait in ms, Baton / other"}
	for _, o := range r.in(s) {
		baton, peer := o.row(batonName).Median, o.row(bestPeer).Contender
		for _, other := range o.Rows {
			isVariant := !isPeer(other.Contender) && other.Contender != batonName
			if baton == nil || other.Median[rate] == 0 || other.Contender != peer && !isVariant {
				continue
			}
			g.rows = append(g.rows, table.Row{
				code(o.Name), o.Title, other.Contender, number(baton[rate]), number(other.Median[rate]),
				number(baton[rate]/other.Median[rate]) + "×", number(baton[p99]) + " / " + number(other.Median[p99]),
			})
		}
	}
	return g
}

func (r results) loads() grid {
	g := grid{id: string(underLoad), title: "Random arrivals", labels: 3}
	g.header = table.Row{"Row", "Workload", "Library", fmt.Sprintf("Most calls a second with a p99 wait under %d ms", waitLimit)}
	for _, o := range r.in(underLoad) {
		name, title := code(o.Name), o.Title
		for _, row := range o.bestSettings() {
			highest := number(row.Median[offered])
			if row.Median[offered] == 0 {
				highest = "under " + number(row.Rounds[0][offered])
			}
			g.rows = append(g.rows, table.Row{name, title, row.Contender, highest})
			name, title = "", ""
		}
	}
	return g
}

func (r results) overloads() grid {
	g := grid{id: string(overloaded), title: "Overload", labels: 3}
	g.header = table.Row{"Row", "Workload", "Peer", "Baton, % of capacity", "Peer, % of capacity"}
	for _, o := range r.in(overloaded) {
		baton, peer := o.row(batonName), o.row(bestPeer)
		if baton.Median != nil && peer.Median != nil {
			g.rows = append(g.rows, table.Row{code(o.Name), o.Title, peer.Contender, number(baton.Median[goodput]), number(peer.Median[goodput])})
		}
	}
	return g
}

func (r results) stampedes() grid {
	g := grid{id: string(stampedes), title: "Stampede", labels: 2}
	g.header = table.Row{"Workload", "Call", "Half served in, ms", "All served in, ms", "Fills"}
	call := map[string]string{batonName: "once.Do", batonPlainDo: "Client.Do"}
	for _, o := range r.in(stampedes) {
		for _, row := range o.Rows {
			f := row.Median
			g.rows = append(g.rows, table.Row{o.Title, code(call[row.Contender]), number(f[p50]), number(f[worst]), number(f[fills])})
		}
	}
	return g
}

func (r results) faults() grid {
	g := grid{id: string(underFaults), title: "Faults", labels: 1}
	g.header = table.Row{"Overlaps / leases lost / calls failed", "Calls"}
	for _, library := range faultLibraries {
		g.header = append(g.header, libraryTitles[library])
	}
	for _, o := range r.in(underFaults) {
		if len(o.Rows) == 0 {
			continue
		}
		cells := table.Row{o.Title, number(o.Rows[0].Median[calls])}
		for _, library := range faultLibraries {
			cell := ""
			if f := o.row(library).Median; f != nil {
				cell = strings.Join([]string{number(f[overlaps]), number(f[lost]), number(f[failed])}, " / ")
			}
			cells = append(cells, cell)
		}
		g.rows = append(g.rows, cells)
	}
	return g
}

func (r results) scale() grid {
	g := grid{id: string(atScale), title: "Scale", labels: 3}
	g.header = table.Row{"Row", "Workload", "Figure", "Measured", "Target"}
	for _, o := range r.in(atScale) {
		name, title := code(o.Name), o.Title
		for _, c := range o.Checks {
			g.rows = append(g.rows, table.Row{name, title, c.What, number(c.Value), c.target()})
			name, title = "", ""
		}
	}
	return g
}

func (r results) calls() grid {
	g := grid{id: string(everyCall), title: "Every call", labels: 2}
	g.header = table.Row{"Call or shape", "Usual size", "Redis ms", "at 10×", "MariaDB ms", "at 10×"}
	for _, o := range r.in(everyCall) {
		for _, t := range o.Timings {
			cells := table.Row{t.What, t.Size}
			for _, took := range t.Millis {
				cell := "failed"
				if took > 0 {
					cell = number(took)
				}
				cells = append(cells, cell)
			}
			g.rows = append(g.rows, cells)
		}
	}
	return g
}

// missed lists the targets that were not met, and the parts that failed.
func (r results) missed() grid {
	g := grid{id: "missed", title: "Targets missed", labels: 2}
	g.header = table.Row{"Row", "Figure", "Measured", "Target"}
	for _, o := range r.Outcomes {
		if o.Error != "" {
			g.rows = append(g.rows, table.Row{code(o.Name), "the run failed", "", ""})
		}
		for _, c := range o.Checks {
			if c.Bound != "" && !c.Met {
				g.rows = append(g.rows, table.Row{code(o.Name), c.What, number(c.Value), c.target()})
			}
		}
	}
	if len(g.rows) == 0 {
		g.rows = []table.Row{{"none", "", "", ""}}
	}
	return g
}

var columns = []metric{offered, rate, goodput, p50, p99, worst, fills, jain, cpu, trips, bus, hold, holders, calls, overlaps, lost, failed}

// details gives every contender's figures; in a search, those of every load.
func (o outcome) details() grid {
	var rows []row
	for _, r := range o.Rows {
		if o.Section != underLoad {
			rows = append(rows, r)
			continue
		}
		for _, f := range r.Rounds {
			rows = append(rows, row{Contender: r.Contender, Median: f})
		}
	}
	shown := slices.DeleteFunc(slices.Clone(columns), func(m metric) bool {
		return !slices.ContainsFunc(rows, func(r row) bool { _, has := r.Median[m]; return has })
	})
	g := grid{header: table.Row{"contender"}, labels: 1}
	for _, m := range shown {
		g.header = append(g.header, m)
	}
	for _, r := range rows {
		cells := table.Row{r.Contender}
		if r.Trial {
			cells[0] = r.Contender + " (trial)"
		}
		for _, m := range shown {
			cells = append(cells, number(r.Median[m]))
		}
		g.rows = append(g.rows, cells)
	}
	return g
}

func (o outcome) verdicts() grid {
	g := grid{header: table.Row{"figure", "measured", "target", "verdict"}, labels: 1}
	for _, c := range o.Checks {
		g.rows = append(g.rows, table.Row{c.What, number(c.Value), c.target(), c.verdict()})
	}
	return g
}
