package client_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
)

// redacted prints the same whatever its value.
type redacted int

func (redacted) String() string { return "***" }

func TestNamesReadPlainly(t *testing.T) {
	type sku string
	assert.Equal(t, "order:7", client.Name("order", 7))
	assert.Equal(t, "seat:-1:2", client.Name("seat", -1, 2))
	assert.Equal(t, "sku:a-1", client.Name("sku", sku("a-1")))
	assert.Equal(t, "user:7", client.Name("user", redacted(7)))
	assert.Equal(t, []string{"order:1", "order:2"}, client.Names("order", uint8(1), 2))
	assert.Empty(t, client.Names[int]("order"))
}

func TestDifferentTuplesNeverGiveOneName(t *testing.T) {
	parts := []string{"", "a", ":", "a:", ":a", "a:a", "%", "%3A", "%25", "%253A", "\xff", "\xfe"}
	seen := map[string][]string{}
	var extend func(tuple ...string)
	extend = func(tuple ...string) {
		name := client.Name(tuple[0], tuple[1:]...)
		require.Nil(t, seen[name], "%q gives the same name", tuple)
		if seen[name] = tuple; len(tuple) < 3 {
			for _, part := range parts {
				extend(append(tuple[:len(tuple):len(tuple)], part)...)
			}
		}
	}
	for _, kind := range parts {
		extend(kind)
	}
}
