package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
	"github.com/batonlock/baton/internal/test/testenv"
)

func TestTotalIsConserved(t *testing.T) {
	t.Parallel()
	out := demo.Output(t, run)
	assert.Regexp(t, `[1-9]\d* transfers committed, \d+ refused, [1-9]\d* rolled back`, out)
	assert.Contains(t, out, "The total was 500 and is 500")
}

func TestTotalIsConservedAcrossClusterSlots(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t)
	key := func(account string) string { return "balance:" + account }
	slots, nodes := map[int]bool{}, map[string]bool{}
	for _, account := range accounts {
		slot, err := cluster.Slot(key(account))
		require.NoError(t, err)
		node, err := cluster.Primary(key(account))
		require.NoError(t, err)
		slots[slot], nodes[node.Addr()] = true, true
	}
	require.Len(t, slots, len(accounts))
	require.Greater(t, len(nodes), 1)

	var tellers []*client.Client
	for range 8 {
		c, err := client.New(cluster.Client())
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		tellers = append(tellers, c)
	}
	data := cluster.Client()
	l, err := trade(t.Context(), tellers, data, key)
	require.NoError(t, err)
	assert.Positive(t, l.committed)
	assert.Positive(t, l.refused)
	assert.Positive(t, l.rolledBack)

	total := 0
	for _, account := range accounts {
		balance, err := data.Get(t.Context(), key(account)).Int()
		require.NoError(t, err)
		assert.Equal(t, l.balances[account], balance, "only committed transfers count for %s", account)
		assert.GreaterOrEqual(t, balance, 0)
		total += balance
	}
	assert.Equal(t, opening*len(accounts), total)
}
