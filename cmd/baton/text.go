package main

import (
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/mattn/go-runewidth"
)

func unprintable(r rune) bool { return !strconv.IsPrint(r) }

// show makes a user's text safe for a terminal. Text that could hide something,
// or be mistaken for other text, becomes a Go string literal.
func show(s string) string {
	if !utf8.ValidString(s) || strings.ContainsFunc(s, unprintable) || strings.HasPrefix(s, `"`) || strings.TrimSpace(s) != s {
		return strconv.Quote(s)
	}
	return s
}

// escapeRunes replaces each character that is not printable with escape's text for it.
func escapeRunes(s string, escape func(rune) string) string {
	if !strings.ContainsFunc(s, unprintable) {
		return s
	}
	var b strings.Builder
	for _, r := range s {
		if unprintable(r) {
			b.WriteString(escape(r))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// printable makes a message safe for a terminal.
func printable(s string) string {
	return escapeRunes(strings.ToValidUTF8(s, "\uFFFD"), func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

// clip shortens s to a number of terminal columns.
func clip(s string, width int) string { return runewidth.Truncate(s, width, "…") }

// table lays rows out in columns, one line a row. A cell over widest columns
// pushes its own row out of line, not the whole table.
func table(rows [][]string) []string {
	const widest = 64
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			if width := runewidth.StringWidth(cell); width <= widest {
				widths[i] = max(widths[i], width)
			}
		}
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		for i, cell := range row {
			row[i] = runewidth.FillRight(cell, widths[i])
		}
		lines[n] = strings.TrimRight(strings.Join(row, "  "), " ")
	}
	return lines
}

// brief rounds d to what a person wants to read.
func brief(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	default:
		return d.Round(time.Second).String()
	}
}
