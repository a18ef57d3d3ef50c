package config

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/batonlock/baton/client"
)

const defaultReplicaTimeout = 500 * time.Millisecond

// settings is what a file has said so far. The named fields are for options
// that take two keys.
type settings struct {
	simple         []client.Option
	replicas       int
	replicaTimeout *time.Duration
	logLevel       slog.Leveler // nil for no log
	logJSON        bool
}

type setter func(*settings, *yaml.Node) error

var keys = map[string]setter{
	"ttl":           simple(duration, client.WithTTL),
	"max_renewals":  simple(count, client.WithMaxRenewals),
	"max_hold":      simple(duration, client.WithMaxHold),
	"min_hold":      simple(duration, client.WithMinHold),
	"max_wait":      simple(duration, client.WithMaxWait),
	"max_waiters":   simple(count, client.WithMaxWaiters),
	"linger":        simple(duration, client.WithLinger),
	"warn_after":    simple(duration, client.WithWarnAfter),
	"reentry_depth": simple(count, client.WithReentry),
	"fair_window":   simple(duration, client.WithFairWindow),
	"prefix":        simple(text, client.WithPrefix),
	"polling": func(s *settings, n *yaml.Node) error {
		var on bool
		if n.Decode(&on) != nil {
			return fmt.Errorf("%.64q is neither true nor false", n.Value)
		}
		if on {
			s.simple = append(s.simple, client.WithPolling())
		}
		return nil
	},
	"replicas": func(s *settings, n *yaml.Node) (err error) {
		s.replicas, err = count(n)
		return err
	},
	"replica_timeout": func(s *settings, n *yaml.Node) error {
		d, err := duration(n)
		s.replicaTimeout = &d
		return err
	},
	"log_level": func(s *settings, n *yaml.Node) error {
		if strings.EqualFold(n.Value, "off") {
			return nil
		}
		var level slog.Level
		if level.UnmarshalText([]byte(n.Value)) != nil {
			return fmt.Errorf("%.64q is none of off, error, warn, info and debug", n.Value)
		}
		s.logLevel = level
		return nil
	},
	"log_format": func(s *settings, n *yaml.Node) error {
		s.logJSON = strings.EqualFold(n.Value, "json")
		if !s.logJSON && !strings.EqualFold(n.Value, "text") {
			return fmt.Errorf("%.64q is neither text nor json", n.Value)
		}
		return nil
	},
}

// needs maps a key to the one that it only refines.
var needs = map[string]string{"replica_timeout": "replicas", "log_format": "log_level"}

// simple is the setter of a key that is one option by itself.
func simple[T any, O client.Option](read func(*yaml.Node) (T, error), with func(T) O) setter {
	return func(s *settings, n *yaml.Node) error {
		value, err := read(n)
		s.simple = append(s.simple, with(value))
		return err
	}
}

func text(n *yaml.Node) (string, error) { return n.Value, nil }

func count(n *yaml.Node) (int, error) {
	value, err := strconv.Atoi(n.Value)
	if err != nil {
		return 0, fmt.Errorf("%.64q is not a whole number", n.Value)
	}
	return value, nil
}

func duration(n *yaml.Node) (time.Duration, error) {
	d, err := time.ParseDuration(n.Value)
	if err == nil {
		return d, nil
	}
	if _, err := time.ParseDuration(n.Value + "s"); err == nil && strings.Trim(n.Value, "0123456789.") == "" {
		return 0, fmt.Errorf("%[1]s has no unit; write %[1]ss or %[1]sms", n.Value)
	}
	return 0, fmt.Errorf("%.64q is not a duration such as 250ms, 10s or 1h30m", n.Value)
}

func (s *settings) options() []client.Option {
	opts := slices.Clone(s.simple)
	if s.replicas != 0 {
		timeout := defaultReplicaTimeout
		if s.replicaTimeout != nil {
			timeout = *s.replicaTimeout
		}
		opts = append(opts, client.WithReplicas(s.replicas, timeout))
	}
	if s.logLevel != nil {
		format := &slog.HandlerOptions{Level: s.logLevel}
		var handler slog.Handler = slog.NewTextHandler(os.Stderr, format)
		if s.logJSON {
			handler = slog.NewJSONHandler(os.Stderr, format)
		}
		opts = append(opts, client.WithLogger(slog.New(handler)))
	}
	return opts
}
