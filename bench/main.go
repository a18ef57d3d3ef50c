// Bench compares Baton with redsync, bsm/redislock, rueidislock and hand-written
// polling locks, on servers that it starts itself. Run "go run . --help" for
// the flags; suite.go lists what is measured.
//
// It exits with 1 if a run failed or two holders overlapped, unless they were
// a peer's in a fault. A missed target is only reported, since speed depends on
// the machine.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

type flags struct {
	Workloads  pattern        `short:"w" default:".*" help:"Run the workloads whose whole name matches this regexp."`
	Contenders pattern        `short:"c" default:".*" help:"Run the contenders whose whole name matches this regexp."`
	Quick      bool           `short:"q" help:"Of the peers, run only the one that is usually fastest on each workload."`
	Duration   time.Duration  `short:"d" default:"1s" help:"How long each run is measured."`
	Rounds     int            `short:"r" default:"3" help:"How many runs each median is taken from."`
	Delay      *time.Duration `help:"Add this to each round trip, in place of the workload's own delay. Targets are then not checked."`
	Profile    string         `type:"path" placeholder:"FILE" help:"Write a CPU profile of one Baton process in the last run."`

	JSON        string   `type:"path" placeholder:"FILE" help:"Save the results."`
	From        []string `type:"existingfile" placeholder:"FILE" help:"Run nothing, and show the results saved in these files. A later file's workloads replace an earlier one's."`
	Pages       []string `type:"existingfile" placeholder:"FILE" help:"Put the tables into these Markdown files, each between <!-- bench:ID --> and <!-- /bench -->."`
	Markdown    bool     `help:"Print the tables as Markdown."`
	Charts      string   `type:"path" placeholder:"DIR" help:"Draw charts into this folder."`
	ChartFormat string   `enum:"svg,png" default:"svg" help:"One of ${enum}."`
	List        bool     `help:"List the workloads and their contenders."`
}

// Validate is called by kong.
func (f flags) Validate() error {
	switch {
	case f.Duration <= 0:
		return errors.New("--duration must be positive")
	case f.Rounds <= 0:
		return errors.New("--rounds must be positive")
	case f.Delay != nil && *f.Delay < 0:
		return errors.New("--delay must not be negative")
	}
	return nil
}

// A pattern is a regexp that must match a whole name.
type pattern struct{ *regexp.Regexp }

func (p *pattern) UnmarshalText(text []byte) (err error) {
	p.Regexp, err = regexp.Compile("^(?:" + string(text) + ")$")
	return err
}

func main() {
	runIfChild()
	var f flags
	cli := kong.Parse(&f, kong.Name("bench"), kong.Description("Compare Baton with other lock libraries."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, f, os.Stdout)
	stop()
	cli.FatalIfErrorf(err)
}

func run(ctx context.Context, f flags, out io.Writer) error {
	p := printer{out, f.Markdown}
	if f.List {
		p.list(parts(f))
		return nil
	}
	var r results
	var err error
	if len(f.From) > 0 {
		r, err = load(f)
		for _, o := range r.Outcomes {
			p.outcome(o)
		}
	} else {
		r, err = runSuite(ctx, f, p.outcome)
	}
	if err != nil {
		return err
	}
	p.summary(r)

	errs := []error{r.failures()}
	if f.JSON != "" {
		errs = append(errs, save(r, f.JSON))
	}
	for _, page := range f.Pages {
		errs = append(errs, fillPage(r, page))
	}
	if f.Charts != "" {
		errs = append(errs, drawCharts(r, f.Charts, f.ChartFormat))
	}
	return errors.Join(errs...)
}

func save(r results, path string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}

// load reads saved results, and keeps the selected workloads.
func load(f flags) (results, error) {
	var all results
	for i, path := range f.From {
		data, err := os.ReadFile(path)
		if err != nil {
			return results{}, err
		}
		var r results
		if err := json.Unmarshal(data, &r); err != nil {
			return results{}, fmt.Errorf("read %s: %w", path, err)
		}
		if i == 0 {
			all = r
		}
		for _, o := range r.Outcomes {
			all.put(o)
		}
	}
	all.Outcomes = slices.DeleteFunc(all.Outcomes, func(o outcome) bool { return !f.Workloads.MatchString(o.Name) })
	return all, nil
}
