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

// errNoFigures means that nothing ran that a chart shows.
var errNoFigures = errors.New("no chart to draw: no workload has figures for both Baton and a peer")

// drawCharts writes into dir each chart for which there are figures.
func drawCharts(r results, dir, format string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	errs := slices.DeleteFunc([]error{
		drawChart(r, rate, "Locks a second (higher is better)", filepath.Join(dir, "throughput."+format)),
		drawChart(r, p99, "p99 wait in ms (lower is better)", filepath.Join(dir, "p99."+format)),
		drawLoad(r, filepath.Join(dir, "load."+format)),
	}, func(err error) bool { return errors.Is(err, errNoFigures) })
	if len(errs) == 0 {
		return errNoFigures
	}
	return errors.Join(errs...)
}

// drawLoad draws the p99 wait against the load, for each library at its best setting.
func drawLoad(r results, path string) error {
	searches := r.in(underLoad)
	if len(searches) == 0 || len(searches[0].Rows) == 0 {
		return errNoFigures
	}
	p := plot.New()
	p.Title.Text = searches[0].Title
	p.X.Label.Text = "Calls a second"
	p.Y.Label.Text = "p99 wait in ms (lower is better)"
	p.X.Scale, p.X.Tick.Marker = plot.LogScale{}, plot.TickerFunc(loadTicks)
	p.Y.Scale, p.Y.Tick.Marker = plot.LogScale{}, plot.TickerFunc(logTicks)
	p.Add(lightGrid())

	limit := plotter.NewFunction(func(float64) float64 { return waitLimit })
	limit.Dashes = []vg.Length{4, 4}
	p.Add(limit)
	for i, row := range searches[0].bestSettings() {
		var points plotter.XYs
		for _, f := range row.Rounds {
			if f[p99] > 0 {
				points = append(points, plotter.XY{X: f[offered], Y: f[p99]})
			}
		}
		line, dots, err := plotter.NewLinePoints(points)
		if err != nil {
			return err
		}
		style := loadStyles[i%len(loadStyles)]
		line.Color, line.Width = style.Color, 1.5
		dots.GlyphStyle = style
		p.Add(line, dots)
		p.Legend.Add(libraryTitles[library(row.Contender)], line, dots)
	}
	p.Legend.Top, p.Legend.Left = true, true
	p.Legend.XOffs = 8
	p.Legend.Padding = 3
	p.X.Min, p.X.Max = p.X.Min/1.2, p.X.Max*1.2
	p.Y.Min, p.Y.Max = min(p.Y.Min, 1), max(p.Y.Max*1.5, 10*waitLimit)
	return p.Save(20*vg.Centimeter, 11*vg.Centimeter, path)
}

// loadStyles differ in shape as well as colour.
var loadStyles = []draw.GlyphStyle{
	{Color: batonColor, Radius: 3, Shape: draw.CircleGlyph{}},
	{Color: peerColor, Radius: 3, Shape: draw.BoxGlyph{}},
	{Color: color.RGBA{R: 0x00, G: 0x9e, B: 0x73, A: 0xff}, Radius: 3, Shape: draw.PyramidGlyph{}},
	{Color: color.RGBA{R: 0xcc, G: 0x79, B: 0xa7, A: 0xff}, Radius: 3, Shape: draw.RingGlyph{}},
}

// loadTicks marks the loads by which a search doubles.
func loadTicks(from, to float64) []plot.Tick {
	var ticks []plot.Tick
	for load := firstLoad / 4.0; load <= to; load *= 2 {
		if load >= from {
			ticks = append(ticks, plot.Tick{Value: load, Label: humanize.Commaf(load)})
		}
	}
	return ticks
}

func lightGrid() *plotter.Grid {
	lines := plotter.NewGrid()
	lines.Vertical.Color = color.Gray{Y: 0xdd}
	lines.Horizontal.Color = color.Gray{Y: 0xdd}
	return lines
}

// drawChart uses dots, since the figures need a logarithmic axis, on which a bar's length means nothing.
func drawChart(r results, m metric, title, path string) error {
	var names []string
	var ours, theirs plotter.XYs
	for _, o := range slices.Backward(r.in(oneLock, severalNames, lingering, primitives)) {
		baton, peer := o.row(batonName), o.row(bestPeer)
		if baton.Median[m] > 0 && peer.Median[m] > 0 {
			y := float64(len(names))
			names = append(names, o.Title)
			ours = append(ours, plotter.XY{X: baton.Median[m], Y: y})
			theirs = append(theirs, plotter.XY{X: peer.Median[m], Y: y})
		}
	}
	if len(names) == 0 {
		return errNoFigures
	}

	p := plot.New()
	p.Title.Text = title
	p.X.Scale, p.X.Tick.Marker = plot.LogScale{}, plot.TickerFunc(logTicks)
	p.Add(lightGrid())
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
