package engine

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store"
)

const (
	// MaxNames is the most names in one call.
	MaxNames = 1 << 16
	maxSize  = math.MaxInt32
)

// Mode says whom a claim shares its name with. Package client documents the modes.
type Mode uint8

// The modes, with the values that they have in package client.
const (
	Exclusive Mode = iota
	Write
	Read
	Permits
	Vacant
)

var modes = [...]struct {
	store store.Mode
	kind  hooks.LockKind
}{
	Exclusive: {store.Exclusive, hooks.Mutex},
	Write:     {store.Exclusive, hooks.Write},
	Read:      {store.Shared, hooks.Read},
	Permits:   {store.Permits, hooks.Semaphore},
	Vacant:    {store.Vacant, hooks.Vacancy},
}

func (m Mode) String() string {
	if int(m) >= len(modes) {
		return fmt.Sprintf("Mode(%d)", uint8(m))
	}
	return string(modes[m].kind)
}

func (m Mode) exclusive() bool { return modes[m].store == store.Exclusive }

// Claim is one name of a call, and how to take it.
type Claim struct {
	Name string
	Mode Mode
	// NoWait fails the call with [ErrBusy] instead of waiting for this name.
	NoWait bool
	// Force takes an exclusive lock from its holders, and ahead of its waiters. It is
	// done last, once every other claim has succeeded. A lock that is only being
	// kept stays so, unless [Lease.Keep] replaces its time.
	Force bool
	// Permits and Size are for the mode [Permits].
	Permits, Size int
	// Content, if set, replaces that of the call's settings.
	Content string
	// Keep is how long the name stays locked after a call of [Lease.Keep].
	Keep time.Duration
}

// CheckName refuses a name that no store takes.
func CheckName(name string) error {
	if name == "" {
		return Invalid("the name is empty")
	}
	return CheckLength("name", name, store.MaxName)
}

func (c *Claim) check() error {
	switch {
	case int(c.Mode) >= len(modes):
		return Invalid("there is no %v", c.Mode)
	case c.Mode != Permits && (c.Permits != 0 || c.Size != 0):
		return Invalid("a %v claim has no permits or size", c.Mode)
	case c.Mode == Permits && (c.Size < 1 || c.Size > maxSize):
		return Invalid("the size is %d, outside 1 to %d", c.Size, maxSize)
	case c.Mode == Permits && (c.Permits < 1 || c.Permits > c.Size):
		return Invalid("%d permits were asked for, outside 1 to the size %d", c.Permits, c.Size)
	case c.Force && !c.Mode.exclusive():
		return Invalid("a %v claim cannot be forced", c.Mode)
	}
	return cmp.Or(CheckName(c.Name), CheckLength("content", c.Content, MaxContent), CheckDuration("time to keep", c.Keep, 0))
}

// stage orders the claims of one call. Only the first stage waits, and the last
// cannot be undone.
func (c *Claim) stage() int {
	switch {
	case c.Force:
		return 2
	case c.Mode == Vacant:
		return 1
	default:
		return 0
	}
}

func (c *Claim) waits() bool { return !c.NoWait && c.stage() == 0 }

// seats is how many callers with this claim can hold at once.
func (c *Claim) seats() int {
	switch c.Mode {
	case Permits:
		return c.Size / c.Permits
	case Read, Vacant:
		return math.MaxInt32
	default:
		return 1
	}
}

// normalize checks claims, sorts them by name in place, and drops repeats.
func normalize(claims []Claim, label string) ([]Claim, error) {
	switch {
	case len(claims) == 0:
		return nil, Invalid("there are no names")
	case len(claims) > MaxNames:
		return claims[:1], Invalid("there are over %d names", MaxNames)
	case len(claims) > 1:
		slices.SortFunc(claims, func(a, b Claim) int { return strings.Compare(a.Name, b.Name) })
		claims = slices.Compact(claims)
	}
	for i := range claims {
		err := claims[i].check()
		if err == nil && i > 0 && claims[i].Name == claims[i-1].Name {
			err = Invalid("the name is claimed in two different ways")
		}
		if err != nil {
			return claims, Named(claims[i].Name, label, err)
		}
	}
	return claims, nil
}
