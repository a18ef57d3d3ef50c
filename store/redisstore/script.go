package redisstore

import (
	"embed"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

//go:embed *.lua
var luaFiles embed.FS

// sweepLimit is the most overdue locks that one Beat returns.
const sweepLimit = 256

// constants are put into the script's text, where they cost nothing to run. A
// duration becomes milliseconds. A field F becomes F_AT and F_END, its first and
// last byte as string.sub counts them.
var constants = map[string]any{
	"HELD": store.Held, "QUEUED": store.Queued, "BUSY": store.Busy, "GONE": store.Gone, "DONE": store.Done,
	"PAUSED": store.Paused, "WRONG_MODE": store.WrongMode,
	"AGAIN": again, "MORE": more, "PAGE": page, "BEATEN": beaten, "FLUSHED": flushed,
	"STRANGER": stranger, "NO_SCRIPT": noScript,

	"LINGERS": store.Lingers, "JOINT": store.Joint, "ORDERED": store.Ordered, "BEATS": store.Beats,
	"FLAGS_AT": store.ClientLen + 1, "FLAGS_BYTE": store.Flags(0).Letter(), "BEATS_BYTE": store.Beats.Letter(),
	"WANT_NONE": store.WantNone, "WANT_ANY": store.WantAny, "WANT_ORDERED": store.WantOrdered,
	"WANT_PLAIN": store.WantPlain, "WANT_OLDER": store.WantOlder,

	"WAIT_TTL":       store.WaitTTL,
	"NEW_WAITER":     store.NewWaiter,
	"STALL_GRACE":    store.StallGrace,
	"RECOVERY_PAUSE": store.RecoveryPause,
	"TURN_WINDOW":    store.TurnWindow,

	"KEY_SLACK":          500 * time.Millisecond,  // how long a hash outlives its need, to spare most calls a PEXPIRE
	"WAITERS_SLACK":      10 * time.Second,        // how long waiters outlive a holder, if no client beats
	"RETRY":              50 * time.Millisecond,   // between a waiter's requests while its lock cannot be settled
	"REVISIT":            time.Second,             // between two beats' looks at a lock that is in doubt
	"LATELY":             time.Second,             // a ticket named since then is alive, and younger than any pause
	"SOON":               3 * time.Second,         // see store.Due
	"SOON_WITHOUT_BEATS": 1400 * time.Millisecond, // two renewals of such a waiter
	"STALL":              2 * store.Heartbeat,     // the shortest silence that is a stall
	"HEARD_SLACK":        200 * time.Millisecond,  // how far the state's time may lag, to spare most beats a write
	"LOOK_EVERY":         time.Second,             // between two beats' calls of INFO
	"CLIENT_MEMORY":      10 * time.Minute,        // how long a client's last beat is kept
	"YOUNG":              3 * time.Second,         // the uptime under which holders may have yet to come back
	"CLUSTER_START":      2 * time.Second,         // for which a cluster's node refuses them after it has started
	"CLOCK_SLACK":        2 * time.Millisecond,    // by which a key's expiry and TIME may differ

	"BUDGET":         500,  // tickets that a call may read, at about 3 µs each
	"ALLOWANCE":      8,    // more that each of its operations may read
	"BYTES_A_TICKET": 1000, // copied in the time of reading one
	"SORTED_BYTES":   64,   // that settle the order of ranks and of notes
	"MAX_PASSED":     16,   // waiters that a new ticket may pass in the short cut
	"SWEEP_LIMIT":    strconv.Itoa(sweepLimit),

	// The bands of the state's scores. Each has a time added.
	"CLIENTS": int64(1e13), "DUE": int64(2e13), "LIVE": int64(3e13),
	"RECORD": "^" + strings.Repeat("(%d+) ", 9) + "(%S+) (%S+) (.*)",

	"NEVER":        int64(1e13 - 1),
	"ASLEEP":       int64(5e12),      // added to the time at which a waiter with beats was named
	"LAST_NUMBER":  int64(1<<53 - 2), // past which Lua's numbers skip some, and fences overflow
	"NONE":         noTicket,
	"WAITING":      strings.Repeat("0", 16), // a waiter's number
	"NO_TTL":       strings.Repeat("0", ticketTTL.to-ticketTTL.from),
	"STAND_IN":     "-STAND-IN-", // and the evicted number make a stand-in's id
	"UNDER_POLICY": underPolicy,
	"PLAIN":        "^x 1 0 %- (%d+)", // a request that is exclusive and has no owner; its minimum hold or Since
	"TRACE":        "^. %d+ %d+ %S+ %d+ (%x+)",

	"NO_FLOOR_OR_SINCE": strings.Repeat("0", opSince.to-opFloor.from),

	"TICKET_LEN": store.TicketLen, "CLIENT_LEN": store.ClientLen, "MARK_LEN": 16, "SINCE_LEN": 13,
	"ENTRY_LEN": 1 + 32 + 16 + store.TicketLen + 1, "ZERO_BYTE": '0', "PERMITS_BYTE": store.Permits,

	"LONE_NUMBER": loneNumber, "LONE_REQUEST": loneNumber.then(1),
	"HEAD": headerHead, "FIRST": headerFirst, "TAIL": headerTail, "MODE": headerMode,
	"PREV": ticketPrev, "NEXT": ticketNext, "EXPIRY": ticketExpiry, "NUMBER": ticketNumber, "KEPT": ticketKept,
	"SINCE": ticketSince, "TTL": ticketTTL, "JOINED": ticketJoined, "DETACHED": ticketDetached,
	"REQUEST": ticketTTL.then(1),
	"KNOWN":   opKnown, "FLOOR": opFloor, "OP_SINCE": opSince, "AFTER": opAfter,
}

// literal returns the Lua text of the constant with a name.
func literal(name string) (text string, known bool) {
	if f, ok := constants[strings.TrimSuffix(name, "_AT")].(field); ok {
		return strconv.Itoa(f.from + 1), true
	}
	if f, ok := constants[strings.TrimSuffix(name, "_END")].(field); ok {
		return strconv.Itoa(f.to), true
	}
	switch value := constants[name].(type) {
	case nil:
		return "", false
	case string:
		return "'" + value + "'", true
	case time.Duration:
		return strconv.FormatInt(value.Milliseconds(), 10), true
	default:
		return fmt.Sprintf("%d", value), true
	}
}

// script is the text that Redis runs. origins has the file and line of each of its lines.
type script struct {
	lines, origins []string
}

var (
	includes = regexp.MustCompile(`^\s*--- @include (\S+)$`)
	tokens   = regexp.MustCompile(`'[^'\n]*'|--.*|\b[A-Z][A-Z_]+\b`)
)

// include adds a file, with the constants and the files that it includes put in,
// and without its comments.
func (s *script) include(file string) *script {
	lua, err := luaFiles.ReadFile(file)
	if err != nil {
		panic(err)
	}
	for i, line := range strings.Split(string(lua), "\n") {
		if part := includes.FindStringSubmatch(line); part != nil {
			s.include(part[1])
			continue
		}
		line = tokens.ReplaceAllStringFunc(line, func(token string) string {
			if strings.HasPrefix(token, "--") {
				return ""
			}
			if text, known := literal(token); known {
				return text
			}
			return token
		})
		line = strings.TrimSpace(line)
		if line != "" {
			s.lines = append(s.lines, line)
			s.origins = append(s.origins, file+":"+strconv.Itoa(i+1))
		}
	}
	return s
}

var scriptLine = regexp.MustCompile(`(?:user_script|<string>): ?(\d+)`)

// locate replaces the script's line numbers in an error's text with files and lines.
func (s *script) locate(text string) string {
	return scriptLine.ReplaceAllStringFunc(text, func(place string) string {
		line, _ := strconv.Atoi(scriptLine.FindStringSubmatch(place)[1])
		if line < 1 || line > len(s.origins) {
			return place
		}
		return s.origins[line-1]
	})
}

var (
	theScript = new(script).include("main.lua")
	source    = strings.Join(theScript.lines, "\n")

	// Arguments that never change are boxed once.
	sourceArg any = source
	hashArg   any = redis.NewScript(source).Hash()
)
