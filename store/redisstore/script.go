package redisstore

import (
	_ "embed"
	"fmt"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

var (
	//go:embed main.lua
	mainLua string
	//go:embed queue.lua
	queueLua string
	//go:embed ops.lua
	opsLua string
	//go:embed holders.lua
	holdersLua string
)

// constants are put into the script's text, where they cost nothing to run.
var constants = map[string]any{
	"HELD": store.Held, "QUEUED": store.Queued, "BUSY": store.Busy, "GONE": store.Gone, "DONE": store.Done,
	"WRONG_SIZE": store.WrongSize, "WRONG_MODE": store.WrongMode,

	"WAIT_TTL": store.WaitTTL.Milliseconds(), "HEARTBEAT": store.Heartbeat.Milliseconds(),
	"KEY_SLACK":       500, // how long a hash may outlive its tickets, which spares most calls a PEXPIRE
	"MIGRATION_RETRY": 50,
	"NEVER":           strings.Repeat("9", 13),
	"NONE":            "'" + noTicket + "'",
	"WAITING":         "'" + strings.Repeat("0", 16) + "'", // a waiter's number

	"TICKET_LEN": store.TicketLen, "CLIENT": field{0, store.ClientLen}, "LEADER": field{0, store.TicketLen}, "FOLLOWER_AT": store.TicketLen + 1,
	"LONE_ID": loneID, "LONE_NUMBER": loneNumber, "LONE_REQUEST_AT": loneNumber.to + 1,
	"HEAD": headerHead, "FIRST": headerFirst, "TAIL": headerTail, "HOLDERS_MODE": headerMode, "COUNTS_AT": headerMode.to + 1,
	"PREV": ticketPrev, "NEXT": ticketNext, "EXPIRY": ticketExpiry, "NUMBER": ticketNumber,
	"GRANT": field{ticketExpiry.from, ticketNumber.to}, "KEPT": ticketKept, "KEPT_AT": ticketKept.from + 1,
	"TTL": ticketTTL, "MODE": ticketTTL.then(1), "REQUEST_AT": ticketTTL.to + 1,
}

// String gives a field as the two arguments that string.sub takes.
func (f field) String() string { return fmt.Sprint(f.from+1, ", ", f.to) }

// source is the one script.
var source = expand(mainLua)

var tokens = regexp.MustCompile(`'[^'\n]*'|--.*|\b[A-Z_]{2,}\b`)

// expand puts the constants and the other files into lua, and leaves its
// comments out. Quoted text is passed over.
func expand(lua string) string {
	return tokens.ReplaceAllStringFunc(lua, func(token string) string {
		switch value, known := constants[token]; {
		case known:
			return fmt.Sprint(value)
		case token == "GENERAL":
			return expand(queueLua + opsLua)
		case token == "HOLDERS":
			return expand(holdersLua)
		case strings.HasPrefix(token, "--"):
			return ""
		default:
			return token
		}
	})
}

// Arguments that never change are boxed once.
var (
	sourceArg any = source
	hashArg   any = redis.NewScript(source).Hash()
	kindArgs      = [...]any{
		store.Acquire: "acquire", store.Try: "try", store.Seize: "seize", store.Renew: "renew",
		store.Release: "release", store.Disown: "disown", store.Downgrade: "downgrade",
		store.Upgrade: "upgrade", store.Evict: "evict", store.Inspect: "inspect",
	}
)
