package redisstore

import (
	_ "embed"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

var (
	//go:embed main.lua
	mainLua string
	//go:embed queue.lua
	queueLua string
	//go:embed grant.lua
	grantLua string
	//go:embed ops.lua
	opsLua string
)

// keySlack is how many milliseconds a lock's hash may outlive its tickets. It
// spares most operations a PEXPIRE.
const keySlack = 500

// source is the one script. Redis builds a script's functions anew at each
// call, so those that an uncontended lock never uses are wrapped in build.
var source = fmt.Sprintf(`local HELD = %d
local function build(call, format, mark, clock, nextNumber)
local QUEUED, BUSY, GONE, DONE, WRONG_SIZE, WRONG_MODE = %d, %d, %d, %d, %d, %d
local WAIT_TTL, HEARTBEAT, KEY_SLACK = %d, %d, %d
%s%s%send
%s`,
	store.Held, store.Queued, store.Busy, store.Gone, store.Done, store.WrongSize, store.WrongMode,
	store.WaitTTL.Milliseconds(), store.Heartbeat.Milliseconds(), keySlack,
	queueLua, grantLua, opsLua, mainLua)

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
