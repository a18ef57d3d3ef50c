package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/batonlock/baton/examples/internal/demo"
)

func TestItPrintsEveryEventOfALock(t *testing.T) {
	out := demo.Output(t, run)
	for _, line := range []string{
		`checkout +success`, `preview +failure +busy`, `restock +wait`, `restock +release`,
		`nightly +renew +number 2\n.* renew_expired .*\n.* lost .*renew_limit`, `catalog +lost`,
		`paged:\n.*"report".*\n.*wrong file`,
	} {
		assert.Regexp(t, line, out)
	}
}
