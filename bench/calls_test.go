package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/testenv"
)

func TestEveryCallIsTimedOnBothStores(t *testing.T) {
	t.Parallel()
	small := slices.Clone(shapes)
	for i := range small {
		small[i].size = 1
	}
	maria := endpoint{DSN: testenv.NewMySQL(t).NewDatabase(t).DSN()}
	o := outcome{Section: everyCall}
	require.NoError(t, callScale{small, ms}.runOn(t.Context(), &o, newRedis(t).endpoint, maria))

	require.Len(t, o.Timings, len(shapes))
	for _, timing := range o.Timings {
		require.Len(t, timing.Millis, 4, timing.What)
		assert.Positive(t, slices.Min(timing.Millis), timing.What)
	}
	var out strings.Builder
	printer{&out, true}.summary(results{Outcomes: []outcome{o}})
	assert.Regexp(t, `\| Guard \| 1 caller (\| [\d.,]+ ){4}\|`, out.String())
}
