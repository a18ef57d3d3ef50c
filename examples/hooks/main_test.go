package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/examples/internal/demo"
)

func TestItPrintsEveryEventOfALock(t *testing.T) {
	out, err := demo.InFakeTime(t, run)
	require.NoError(t, err, out)
	// Only the events of one lease have an order.
	events := map[string][]string{}
	for _, line := range regexp.MustCompile(`(?m)^ +[\d.]+s +\S+ +(\S+) +(\S+)`).FindAllStringSubmatch(out, -1) {
		label, kind := line[1], line[2]
		events[label] = append(events[label], kind)
	}
	for label, want := range map[string]string{
		"checkout": `success( renew)* release`,
		"preview":  `failure`,
		"restock":  `wait success( renew)* release`,
		"nightly":  `success renew renew renew_expired lost`,
		"catalog":  `success( renew)* lost`,
	} {
		assert.Regexp(t, "^"+want+"$", strings.Join(events[label], " "), out)
	}
	_, pages, _ := strings.Cut(out, "paged:")
	assert.Contains(t, pages, "limit reached")
	assert.Contains(t, pages, "wrong file")
}
