//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
)

func (s *site) names(args ...string) (names []string) {
	s.Helper()
	var locks []lockJSON
	require.NoError(s, json.Unmarshal([]byte(s.baton(append([]string{"ls", "--json"}, args...)...).exits(0)), &locks))
	for _, lock := range locks {
		names = append(names, lock.Name)
	}
	return names
}

func TestLsMatchesWholeNames(t *testing.T) {
	s := newSite(t)
	assert.Equal(t, "[]\n", s.baton("ls", "--json").exits(0))
	for _, name := range []string{"sku:2", "sku:10", "sku:a/b", "sku*", "订单"} {
		s.hold(name)
	}
	assert.Equal(t, []string{"sku*", "sku:10", "sku:2", "sku:a/b", "订单"}, s.names())
	assert.Equal(t, []string{"sku:10", "sku:2", "sku:a/b"}, s.names("sku:*"))
	assert.Equal(t, []string{"sku:2"}, s.names("sku:[0-9]"))
	assert.Equal(t, []string{"sku*"}, s.names(`sku\*`))
	assert.Empty(t, s.names("sku"))
	table := s.baton("ls").exits(0)
	assert.Contains(t, table, "\nsku:a/b  exclusive")
	assert.Contains(t, table, "\n订单     exclusive")
}

func TestInspect(t *testing.T) {
	s := newSite(t)
	assert.Equal(t, fmt.Sprintf("job is free under the prefix %q\n", s.prefix), s.baton("inspect", "job").exits(0))
	assert.JSONEq(t, `{"name":"job","prefix":"`+s.prefix+`","holders":[],"waiters":[],"waiting":0}`, s.baton("inspect", "job", "--json").exits(0))

	lease := s.hold("job", client.WithContent("batch 7"), client.WithLabel("export"), client.WithOwner("secret"))
	s.queue("job", 1)
	table := s.baton("inspect", "job").exits(0)
	assert.Regexp(t, fmt.Sprintf(`(?s)^job: 1 holding, 1 waiting\n.*holds +exclusive +\S+:%d .* %d .*export +batch 7\nwaits #1`, os.Getpid(), lease.Fence()), table)
	text := s.baton("inspect", "job", "--json").exits(0)
	assert.Contains(t, text, fmt.Sprintf(`"fence":"%d"`, lease.Fence()))
	assert.NotContains(t, table+text, "secret")
	var lock lockJSON
	require.NoError(t, json.Unmarshal([]byte(text), &lock))
	require.Len(t, lock.Holders, 1)
	assert.Positive(t, lock.Holders[0].TimeLeftMS)
	assert.Len(t, lock.Waiters, 1)
}

func TestUnusualTextIsEscapedAndSurvives(t *testing.T) {
	s := newSite(t)
	for _, text := range []string{"a\x1b[2Jb", "a\nb\tc\x00", "a\u202eb", "a\u009b\x7fb", "a\xff\xfeb", "a\U000e0041", `"a"`, " a "} {
		lease := s.hold(text, client.WithContent(text), client.WithLabel(text))
		quoted := strconv.Quote(text)
		for args, times := range map[string]int{"ls": 3, "top": 2} {
			assert.Equal(t, times, strings.Count(s.baton(args).exits(0), quoted), "%s of %s", args, quoted)
		}
		assert.Equal(t, 3, strings.Count(s.baton("inspect", "--quoted", quoted).exits(0), quoted))

		out := s.baton("inspect", "--json", "--quoted", quoted).exits(0)
		assert.Regexp(t, `^[ -~]+\n$`, out)
		var lock lockJSON
		require.NoError(t, json.Unmarshal([]byte(out), &lock))
		name, content := lock.Name, lock.Holders[0].Content
		if lock.NameBase64 != nil {
			name, content = string(lock.NameBase64), string(lock.Holders[0].ContentBase64)
		}
		assert.Equal(t, []string{text, text}, []string{name, content})
		require.NoError(t, lease.Unlock(t.Context()))
	}
}

func TestUnlock(t *testing.T) {
	s := newSite(t)
	s.baton("unlock", "job", "--force").fails(exitFailed, "not held")
	old := s.hold("job")
	require.NoError(t, old.Unlock(t.Context()))
	lease := s.hold("job")
	s.baton("unlock", "job", "--force", "--fence", fmt.Sprint(old.Fence())).fails(exitFailed, "with fence")
	assert.Len(t, s.info("job").Holders, 1)
	assert.Equal(t, "Released job\n", s.baton("unlock", "job", "--force", "--fence", fmt.Sprint(lease.Fence())).exits(0))
	s.assertFree("job")
}

func TestTopWithoutTerminalPrintsOnce(t *testing.T) {
	s := newSite(t)
	for name, waiters := range map[string]int{"a": 0, "b": 2, "c": 1} {
		s.hold(name)
		for i := range waiters {
			s.queue(name, i+1)
		}
	}
	out := s.baton("top").exits(0)
	assert.Regexp(t, `3 in use, 2 contended, 3 waiting\n\nNAME.*\nb +2 .*\nc +1 .*\na +0 .*\n$`, out)
	assert.NotContains(t, out, "\x1b")
}
