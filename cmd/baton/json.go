package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/batonlock/baton/client"
)

// A JSON string cannot hold bytes that are not UTF-8, so text that has some gets
// a second field with all of its bytes.
type lockJSON struct {
	Name         string       `json:"name"`
	NameBase64   []byte       `json:"name_base64,omitempty"`
	Prefix       string       `json:"prefix"`
	Holders      []ticketJSON `json:"holders"`
	Waiters      []ticketJSON `json:"waiters"`
	Waiting      int          `json:"waiting"`
	PermitsInUse *int         `json:"permits_in_use,omitempty"`
	Size         int          `json:"size,omitempty"`
}

type ticketJSON struct {
	Mode           string `json:"mode"`
	Permits        int    `json:"permits,omitempty"`
	Size           int    `json:"size,omitempty"`
	Host           string `json:"host"`
	HostBase64     []byte `json:"host_base64,omitempty"`
	PID            int    `json:"pid"`
	Fence          int64  `json:"fence,string,omitempty"`
	AgeMS          int64  `json:"age_ms"`
	TimeLeftMS     int64  `json:"time_left_ms"`
	Kept           bool   `json:"kept,omitempty"`
	Label          string `json:"label,omitempty"`
	LabelBase64    []byte `json:"label_base64,omitempty"`
	Content        string `json:"content,omitempty"`
	ContentBase64  []byte `json:"content_base64,omitempty"`
	TraceID        string `json:"trace_id,omitempty"`
	Idle           bool   `json:"idle,omitempty"`
	Place          string `json:"place,omitempty"`
	WaitsFor       string `json:"waits_for,omitempty"`
	WaitsForBase64 []byte `json:"waits_for_base64,omitempty"`
}

func bytesIfInvalid(s string) []byte {
	if utf8.ValidString(s) {
		return nil
	}
	return []byte(s)
}

func ticketsJSON(tickets []client.TicketInfo) []ticketJSON {
	out := make([]ticketJSON, len(tickets))
	for i, t := range tickets {
		out[i] = ticketJSON{
			Mode: modeNames[t.Mode], Permits: t.Permits, Size: t.Size, Host: t.Host, HostBase64: bytesIfInvalid(t.Host), PID: t.PID,
			Fence: t.Fence, AgeMS: t.Age.Milliseconds(), TimeLeftMS: t.TimeLeft.Milliseconds(), Kept: t.Kept, TraceID: t.TraceID,
			Label: t.Label, LabelBase64: bytesIfInvalid(t.Label), Content: t.Content, ContentBase64: bytesIfInvalid(t.Content),
			Idle: t.Idle, Place: t.Place, WaitsFor: t.WaitsFor, WaitsForBase64: bytesIfInvalid(t.WaitsFor),
		}
	}
	return out
}

// writeJSON writes a lock as one line, with no newline. It also escapes what JSON
// allows as it is but a terminal acts on, such as C1 controls and bidi marks.
func writeJSON(w *bufio.Writer, prefix string, lock client.LockInfo) {
	out := lockJSON{
		Name: lock.Name, NameBase64: bytesIfInvalid(lock.Name), Prefix: prefix,
		Holders: ticketsJSON(lock.Holders), Waiters: ticketsJSON(lock.Waiters), Waiting: lock.Waiting, Size: lock.Size,
	}
	if lock.Size > 0 {
		out.PermitsInUse = &lock.PermitsInUse
	}
	data, _ := json.Marshal(out) // these types cannot fail
	fmt.Fprint(w, escapeRunes(string(data), func(r rune) (escaped string) {
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	}))
}
