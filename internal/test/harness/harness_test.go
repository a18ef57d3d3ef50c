package harness

import (
	"bufio"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/store/redisstore"
)

func TestMain(m *testing.M) {
	RunIfChild(func(greeting string) {
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			fmt.Println(greeting, input.Text())
		}
	})
	os.Exit(RunWithoutLeaks(m, 2))
}

func TestAChildsLastLinesOutliveIt(t *testing.T) {
	child := Spawn(t, Self("hello"))
	require.NoError(t, child.Send(7))
	require.NoError(t, child.Finish())
	assert.Equal(t, "hello 7", child.Line(t))
	_, err := child.Next()
	assert.ErrorContains(t, err, "has ended")
}

func TestAClientRecordsItsEvents(t *testing.T) {
	c := NewClient(t, redisstore.New(locktest.Redis(t)))
	lease, err := c.Lock(t.Context(), "x")
	require.NoError(t, err)
	c.Expect(t, 1, hooks.Release, func() { require.NoError(t, lease.Unlock(t.Context())) })
	assert.Len(t, c.Events(), 2)
	assert.Equal(t, lease.Fence(), c.Events(hooks.Success)[0].Fence)
}
