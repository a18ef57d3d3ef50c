// Package fence protects data in Redis from a lock holder that does not know it
// has been replaced, as after a long pause. The data may be on any server or
// cluster, not only the one that keeps the locks.
//
// Beside each key it keeps a mark: the highest fence that has touched the key.
// A command with a lower fence is refused. Only commands that go through Do are
// checked, and all of those for one key must take their fences from one lock.
//
// A mark is as durable as its server, and does not expire: see Mark.
package fence

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// maxArgs is under what Lua can pass to one command.
const maxArgs = 4096

// ErrStale means that a later holder has touched the key. Nothing was changed.
var ErrStale = errors.New("stale fence")

var (
	//go:embed fence.lua
	source string
	script = redis.NewScript(source)
)

// Do runs "command key args..." unless key has seen a higher fence, in which case
// the result's error is ErrStale. The check and the command are one atomic step.
// An equal fence passes, so a holder may call Do many times.
//
// To read, change and write a value, do the read with Do as well: that shuts out
// earlier holders, whose write could otherwise land between the two.
//
// The command must touch no other key, and takes up to 4,096 arguments. Integer
// replies are exact up to 2^53. As with any command, go-redis may run it again
// after a lost reply.
func Do(ctx context.Context, rdb redis.Scripter, fence int64, command, key string, args ...any) *redis.Cmd {
	switch {
	case fence <= 0:
		return redis.NewCmdResult(nil, fmt.Errorf("fence: %d is not the fence of any lease", fence))
	case len(args) > maxArgs:
		return redis.NewCmdResult(nil, fmt.Errorf("fence: %d arguments, over %d", len(args), maxArgs))
	}
	cmd := script.Run(ctx, rdb, []string{key, Mark(key)}, append([]any{fence, command}, args...)...)
	switch err := cmd.Err(); {
	case redis.HasErrorPrefix(err, "STALEFENCE "):
		_, seen, _ := strings.Cut(err.Error(), "STALEFENCE ")
		cmd.SetErr(fmt.Errorf("fence: key %.100q: %w: %d is below %s", key, ErrStale, fence, seen))
	case redis.HasErrorPrefix(err, "CROSSSLOT"):
		cmd.SetErr(fmt.Errorf("fence: key %.100q needs a hash tag on a cluster: %w", key, err))
	}
	return cmd
}

// Mark is the key that holds the highest fence seen for key: "fence:<key>" if key
// has a hash tag, and otherwise "fence{<key>}". Either is in the cluster slot of
// key, unless that has no tag and is empty or holds a "}".
//
// Once key is gone for good, give its mark an expiry longer than any holder could
// be paused.
func Mark(key string) string {
	if _, rest, _ := strings.Cut(key, "{"); strings.Index(rest, "}") > 0 {
		return "fence:" + key
	}
	return "fence{" + key + "}"
}
