package redisstore

import (
	"errors"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// One file alone cannot show that a name from another, or a constant, exists.
// Shadowing (43) is allowed, since the files are nested only to be built late.
func TestTheWholeScriptPassesLuacheck(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), "luacheck", "-", "--no-config", "--formatter", "plain", "--filename", "user_script",
		"--std", "lua51", "--no-max-line-length", "--ignore", "43", "--read-globals", "redis", "KEYS", "ARGV")
	cmd.Stdin = strings.NewReader(source)
	out, err := cmd.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		t.Skip("luacheck is not installed")
	}
	require.NoError(t, err, theScript.locate(string(out)))
}

func TestAnErrorsLineNumberLeadsToItsFile(t *testing.T) {
	t.Parallel()
	for i, line := range theScript.lines {
		if line != "local function promote()" {
			continue
		}
		place := theScript.locate("user_script:" + strconv.Itoa(i+1))
		file, number, _ := strings.Cut(place, ":")
		lua, err := luaFiles.ReadFile(file)
		require.NoError(t, err)
		n, err := strconv.Atoi(number)
		require.NoError(t, err)
		require.Equal(t, line, strings.Split(string(lua), "\n")[n-1])
		return
	}
	t.Fatal("the script has no such line")
}
