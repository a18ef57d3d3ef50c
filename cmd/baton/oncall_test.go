//go:build unix

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnAnswerThatFindsNothingNamesThePrefix(t *testing.T) {
	s := newSite(t)
	s.hold("x")
	s.write("other.yaml", "prefix: shop\n", 0o600)
	s.prefix = ""
	for flag, prefix := range map[string]string{"--prefix=typo": `"typo"`, "--config=other.yaml": `"shop"`, "--server-timeout=3s": `"baton"`} {
		under := "under the prefix " + prefix
		assert.Equal(t, "x is free "+under+"\n", s.baton("inspect", "x", flag).exits(0))
		assert.Contains(t, s.baton("inspect", "x", flag, "--json").exits(0), `"prefix":`+prefix)
		assert.Contains(t, s.baton("top", flag).exits(0), under)
		s.baton("ls", flag).fails(0, under)
		s.baton("unlock", "x", "--force", flag).fails(exitFailed, under)
	}
}
