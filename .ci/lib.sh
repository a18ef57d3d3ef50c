# shellcheck shell=bash
# What the scripts of this folder share. They source it from the repository's root.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/baton

declare -A tools=(
	[actionlint]=github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
	[apidiff]=golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f
	[golangci-lint]=github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
	[govulncheck]=golang.org/x/vuln/cmd/govulncheck@v1.11.0
)

# tool NAME [ARGUMENTS] runs one of the tools, and builds it first if the cache lacks that version.
tool() {
	local package=${tools[$1]} program=$cache/bin/$1
	if ! go version -m "$program" 2>/dev/null | grep -E '^\s+mod\s' | grep -qF "${package#*@}"; then
		GOBIN=$cache/bin go install "$package" || return
	fi
	"$program" "${@:2}"
}

# modules prints the folder of each Go module.
modules() {
	find . -name go.mod -not -path '*/testdata/*' -not -path './.*' -printf '%h\n' | sort
}

# The last release, which the API and a rolling deploy are checked against.
release=$(<.ci/release)

# fetch_release brings that commit into a shallow clone.
fetch_release() {
	git cat-file -e "$release^{commit}" 2>/dev/null || git fetch -q origin "$release"
}
