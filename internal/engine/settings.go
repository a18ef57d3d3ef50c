package engine

import (
	"time"

	"github.com/batonlock/baton/watchdog"
)

// The limits on arguments.
const (
	MaxContent  = 8 << 10
	MaxLabel    = 256
	maxDuration = 10 * 365 * 24 * time.Hour
)

// Settings are the options of one call. A limit of 0 is no limit.
type Settings struct {
	watchdog.Terms
	MaxWait    time.Duration
	MaxWaiters int
	FairWindow time.Duration
	MinHold    time.Duration
	Linger     time.Duration
	WarnAfter  time.Duration
	// Depth is how many leases may share a hold; 0 for no re-entry.
	Depth int
	// Owner is a digest of the user's token.
	Owner   string
	Content string
	Label   string
}

// Defaults are the settings of a call with no options, on a client with none.
var Defaults = Settings{
	Terms:      watchdog.Terms{TTL: 10 * time.Second, MaxRenewals: watchdog.Unlimited},
	FairWindow: 10 * time.Millisecond,
}

// Option changes one of a call's settings.
type Option interface {
	Apply(*Settings) error
}

// Resolve returns the settings of a call with opts. After an error it returns
// the client's defaults, which must not be changed.
func Resolve[O Option](e *Engine, opts []O) (*Settings, error) {
	if len(opts) == 0 {
		return &e.defaults, nil
	}
	changed := e.defaults
	for _, opt := range opts {
		if Option(opt) == nil {
			return &e.defaults, Invalid("an option is nil")
		}
		if err := opt.Apply(&changed); err != nil {
			return &e.defaults, err
		}
	}
	return &changed, changed.Check()
}

// Check refuses settings that contradict each other.
func (s *Settings) Check() error {
	if s.MaxHold > 0 && s.MinHold > s.MaxHold {
		return Invalid("the minimum hold %v is over the maximum hold %v", s.MinHold, s.MaxHold)
	}
	return nil
}

func (s *Settings) limitsHold() bool { return s.MaxHold > 0 || s.MaxRenewals != watchdog.Unlimited }

// CheckDuration refuses a duration under least or over ten years.
func CheckDuration(what string, d, least time.Duration) error {
	switch {
	case d < least && least == 1:
		return Invalid("the %s is %v, and must be positive", what, d)
	case d < least:
		return Invalid("the %s is %v, under %v", what, d, least)
	case d > maxDuration:
		return Invalid("the %s is %v, over 10 years", what, d)
	}
	return nil
}

// CheckLength refuses text of over most bytes.
func CheckLength(what, text string, most int) error {
	if len(text) > most {
		return Invalid("the %s has %d bytes, over %d", what, len(text), most)
	}
	return nil
}
