package redisstore

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

var errCutOff = errors.New("the Redis primary is cut off, and may have been replaced")

const (
	// maxLag is the most whole seconds since a live replica's last word.
	maxLag = 1
	// maxStrikes is how many looks in a row must find a primary cut off.
	maxStrikes = 3
	// forgetAfter is how long a replica or a sentinel is missed, while the primary
	// is otherwise well.
	forgetAfter = time.Minute
	// censusLife is how long the server keeps the counts that no client renews.
	censusLife = 10 * time.Minute
)

// census judges whether a primary is cut off: it has lost a replica, which the other
// side could promote, and it hears no majority of its sentinels. Either alone is harmless.
//
// The counts are kept on the server too, for a client that starts on a primary
// that is cut off already, and so has never seen it whole.
type census struct {
	watch *sentinelWatch
	// history is the primary's replication id, which a promotion or a restart
	// changes. since is when it was first seen.
	history string
	since   time.Time

	replicas, sentinels peak
	saved               time.Time
	// lost says that the last count missed a replica, and blind that INFO is refused.
	lost, blind bool
	// strikes counts the looks in a row that found the primary cut off.
	strikes  int
	admitted bool
}

// peak is the highest count of late.
type peak struct {
	count int
	seen  time.Time
}

// see reports whether the peak has risen.
func (p *peak) see(count int, now time.Time, mayFall bool) (rose bool) {
	rose = count > p.count
	if count >= p.count || mayFall && now.Sub(p.seen) > forgetAfter {
		*p = peak{count: count, seen: now}
	}
	return rose
}

func (c *census) key() string { return c.watch.session.root + tagText[0] + "sentinels" }

func (c *census) unheard(h hearing) bool {
	if h.deaf {
		return h.unanswered
	}
	return c.sentinels.count > 0 && 2*h.heard <= c.sentinels.count
}

// look is one tick of the watch.
func (c *census) look(n *node, ticks int) {
	h := c.watch.hearing(time.Now())
	uneasy := c.unheard(h) || h.deaf || h.heard > c.sentinels.count || c.watch.cutOff.Load() != nil || !c.admitted
	if (uneasy || ticks%calmTicks == 0) && !c.blind || ticks%blindTicks == 0 {
		c.count(n)
	}
	// A replica that is promoted leaves before any sentinel names it. The hellos can
	// come 2 s after that, when the new primary's pause is over.
	switch {
	case h.elsewhere && h.fresh,
		c.lost && (ticks%calmTicks == 0 || h.elsewhere || h.deaf || c.unheard(h)),
		c.blind && ticks%blindTicks == 0:
		c.watch.ask(n)
	default:
		c.watch.forgetQuestion()
	}
}

var (
	historyField = regexp.MustCompile(`master_replid:(\w+)`)
	replicaField = regexp.MustCompile(`state=online,.*\blag=(\d+)`)
)

// count looks at the replicas, and judges the primary.
func (c *census) count(n *node) {
	life := c.watch.session.life
	info := redis.NewStringCmd(life, "info", "replication")
	saved := redis.NewSliceCmd(life, "mget", c.key())
	if _, err := n.run(life, request{cmds: []redis.Cmder{info, saved}, urgent: true}); err != nil || codeOf(info.Err()) != "" {
		c.strikes = 0 // a stalled primary hears nobody, and grants nothing
		return
	}
	now := time.Now()
	history := historyField.FindStringSubmatch(info.Val())
	c.blind = history == nil
	if c.blind {
		c.lost = false
		c.judge(hearing{}, now)
		return
	}
	if history[1] != c.history {
		c.begin(history[1], at[string](saved.Val(), 0), now)
	}
	listed := replicaField.FindAllStringSubmatch(info.Val(), -1)
	live := 0
	for _, replica := range listed {
		if lag, _ := strconv.Atoi(replica[1]); lag <= maxLag {
			live++
		}
	}
	h := c.watch.hearing(now)
	well := live >= c.replicas.count || !c.unheard(h)
	moreReplicas := c.replicas.see(len(listed), now, well)
	moreSentinels := c.sentinels.see(h.heard, now, well)
	c.lost = live < c.replicas.count
	c.judge(h, now)

	if moreReplicas || moreSentinels || now.Sub(c.saved) > forgetAfter {
		c.saved = now
		counts := fmt.Sprint(c.history, " ", c.replicas.count, " ", c.sentinels.count)
		_ = n.ask(life, false, redis.NewStatusCmd(life, "set", c.key(), counts, "px", millis(censusLife))) // it is only a help to others
	}
}

// begin starts on a primary with the counts that other clients saved. A new
// primary has the sentinels of the old one, but has yet to gather replicas.
func (c *census) begin(history, saved string, now time.Time) {
	var savedHistory string
	var replicas, sentinels int
	_, _ = fmt.Sscan(saved, &savedHistory, &replicas, &sentinels) // what is missing stays 0
	if savedHistory != history {
		replicas = 0
	}
	c.history = history
	c.since = now
	c.saved = now
	c.replicas = peak{count: replicas, seen: now}
	c.sentinels.see(sentinels, now, false)
}

func (c *census) judge(h hearing, now time.Time) {
	w := c.watch
	suspect := c.lost && c.unheard(h)
	switch {
	case !suspect:
		c.strikes = 0
		if w.cutOff.Swap(nil) != nil {
			w.session.raiseDoubt()
		}
	case now.Sub(c.since) < helloSilence && !h.deaf:
		return // they have not had the time to be heard
	default:
		// One look is not enough: after a stall, what the others sent has yet to be read.
		c.strikes++
		if c.strikes < maxStrikes {
			return
		}
		err := fmt.Errorf("%w: it has lost a replica, and no majority of its sentinels is heard", errCutOff)
		if w.cutOff.Swap(&err) == nil {
			w.session.cfg.Listener.CutOff("", err)
		}
	}
	if !c.admitted {
		c.admitted = true
		close(w.admitted)
	}
}

// checkMinority follows a CLUSTERDOWN from n. A primary that is cut off stops by
// itself, but its clients' holders would go on for the rest of their TTL. Every node
// gives that error while any slot lacks a primary, so n is asked whom it can reach.
func (s *session) checkMinority(n *node) {
	now := time.Now().UnixNano()
	last := n.minorityChecked.Load()
	if now-last < int64(watchTick) || !n.minorityChecked.CompareAndSwap(last, now) {
		return
	}
	members := redis.NewStringCmd(s.life, "cluster", "nodes")
	if n.ask(s.life, true, members) == nil && replaceable(members.Val()) {
		s.cfg.Listener.CutOff(n.addr, fmt.Errorf("%w: it reaches neither a majority of the cluster's primaries nor all its replicas", errCutOff))
	}
}

// replaceable reports whether the node that gave this CLUSTER NODES has lost both
// a replica and the majority that could promote it.
func replaceable(members string) bool {
	const id, flags, primary, firstSlot = 0, 2, 3, 8
	var self string
	var voters, reached int
	var bereft []string // the primaries that have lost a replica
	for line := range strings.Lines(members) {
		fields := strings.Fields(line)
		if len(fields) < firstSlot {
			continue
		}
		failing := strings.Contains(strings.ReplaceAll(fields[flags], "nofailover", ""), "fail")
		if strings.Contains(fields[flags], "myself") {
			self = fields[id]
		}
		if failing {
			bereft = append(bereft, fields[primary])
		}
		if len(fields) > firstSlot {
			voters++
		}
		if len(fields) > firstSlot && !failing {
			reached++
		}
	}
	return 2*reached <= voters && slices.Contains(bereft, self)
}
