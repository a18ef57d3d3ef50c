package main

import (
	"errors"
	"image/color"
	"os"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

var (
	batonColor = color.RGBA{R: 0x00, G: 0x72, B: 0xb2, A: 0xff}
	peerColor  = color.RGBA{R: 0xe6, G: 0x9f, B: 0x00, A: 0xff}
)

// drawCharts writes throughput and p99 charts of Baton and the best peer into dir.
func drawCharts(r results, dir, format string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	return errors.Join(
		drawChart(r, rate, "Locks a second (higher is better)", filepath.Join(dir, "throughput."+format)),
		drawChart(r, p99, "p99 wait in ms (lower is better)", filepath.Join(dir, "p99."+format)))
}

// drawChart uses dots, since the figures need a logarithmic axis, on which a bar's length means nothing.
func drawChart(r results, m metric, title, path string) error {
	var names []string
	var ours, theirs plotter.XYs
	for _, o := range slices.Backward(r.Outcomes) {
		if baton, peer := o.rivals(); baton.Median[m] > 0 && peer.Median[m] > 0 {
			y := float64(len(names))
			names = append(names, o.Title)
			ours = append(ours, plotter.XY{X: baton.Median[m], Y: y})
			theirs = append(theirs, plotter.XY{X: peer.Median[m], Y: y})
		}
	}
	if len(names) == 0 {
		return errors.New("no chart to draw: no workload has figures for both Baton and a peer")
	}

	p := plot.New()
	p.Title.Text = title
	p.X.Scale, p.X.Tick.Marker = plot.LogScale{}, plot.TickerFunc(logTicks)
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 0xdd}, color.Gray{Y: 0xdd}
	p.Add(grid)
	if err := errors.Join(
		addDots(p, "best peer", theirs, ours, peerColor, draw.BoxGlyph{}),
		addDots(p, "Baton", ours, theirs, batonColor, draw.CircleGlyph{}),
	); err != nil {
		return err
	}
	p.NominalY(names...)
	p.Legend.Top = true
	// Room for the labels, and for the legend above the first row.
	p.X.Min, p.X.Max = p.X.Min/3, p.X.Max*4
	p.Y.Min, p.Y.Max = -0.5, float64(len(names))+0.7
	return p.Save(26*vg.Centimeter, vg.Length(len(names)+4)*0.7*vg.Centimeter, path)
}

// addDots labels each dot on the side away from the other series.
func addDots(p *plot.Plot, name string, dots, other plotter.XYs, c color.Color, shape draw.GlyphDrawer) error {
	scatter, err := plotter.NewScatter(dots)
	if err != nil {
		return err
	}
	scatter.GlyphStyle = draw.GlyphStyle{Color: c, Radius: 4, Shape: shape}
	p.Add(scatter)
	p.Legend.Add(name, scatter)
	for i, dot := range dots {
		label, err := plotter.NewLabels(plotter.XYLabels{XYs: dots[i : i+1], Labels: []string{number(dot.X)}})
		if err != nil {
			return err
		}
		label.Offset.X, label.TextStyle[0].YAlign = 7, draw.YCenter
		if dot.X < other[i].X {
			label.Offset.X, label.TextStyle[0].XAlign = -7, draw.XRight
		}
		p.Add(label)
	}
	return nil
}

func logTicks(from, to float64) []plot.Tick {
	ticks := plot.LogTicks{}.Ticks(from, to)
	for i, tick := range ticks {
		if !tick.IsMinor() {
			ticks[i].Label = humanize.Commaf(tick.Value)
		}
	}
	return ticks
}
