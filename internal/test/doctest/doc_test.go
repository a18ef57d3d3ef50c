package doctest

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repo = os.DirFS("../../..")

// files returns the text of each file with the extension, by path.
func files(t *testing.T, ext string) map[string]string {
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(repo, ".", func(name string, entry fs.DirEntry, err error) error {
		if name == ".git" && entry.IsDir() { // in a worktree it is a file
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ext {
			return err
		}
		text, err := fs.ReadFile(repo, name)
		found[name] = string(text)
		return err
	}))
	require.NotEmpty(t, found)
	return found
}

// eachInDocs calls check with the first group of each match in each page.
func eachInDocs(t *testing.T, pattern string, check func(page, match string)) {
	matches := 0
	for page, text := range files(t, ".md") {
		for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			matches++
			check(page, m[1])
		}
	}
	require.Positive(t, matches)
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

func allCode(t *testing.T) string {
	var code strings.Builder
	for _, text := range files(t, ".go") {
		code.WriteString(squeeze(text) + "\n")
	}
	return code.String()
}

func TestGoBlocksAreExcerptsOfCompiledCode(t *testing.T) {
	code := allCode(t)
	eachInDocs(t, "(?s)```go\n(.*?)```", func(page, block string) {
		if !strings.Contains(code, squeeze(block)) {
			t.Errorf("%s has code that no Go file has:\n%s", page, block)
		}
	})
}

func TestNamedTestsExist(t *testing.T) {
	code := allCode(t)
	eachInDocs(t, `\b((?:Test|Benchmark)[A-Z]\w+)`, func(page, name string) {
		if !strings.Contains(code, "func "+name+"(") {
			t.Errorf("%s names %s, which does not exist", page, name)
		}
	})
}

func TestLinksLeadToFiles(t *testing.T) {
	eachInDocs(t, `\]\(([^):#]+)(?:#[^)]*)?\)`, func(page, link string) {
		_, err := fs.Stat(repo, path.Join(path.Dir(page), link))
		assert.NoError(t, err, page)
	})
}
