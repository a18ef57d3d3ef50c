package client

import (
	"fmt"
	"reflect"
	"strings"
)

// ID is what Name and Names take as an identifier.
type ID interface {
	~string | ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

var partEscaper = strings.NewReplacer("%", "%25", ":", "%3A")

// Name builds the name of one thing from its kind and its identifier, which may
// have several parts: Name("order", 7) is "order:7". Colons in a part are
// escaped, so different tuples never give the same name.
func Name[T ID](kind string, id ...T) string {
	name := partEscaper.Replace(kind)
	for _, part := range id {
		// Not %v, since what a String method returns need not be unique.
		if v := reflect.ValueOf(part); v.Kind() == reflect.String {
			name += ":" + partEscaper.Replace(v.String())
		} else {
			name += fmt.Sprintf(":%d", any(part))
		}
	}
	return name
}

// Names is Name for each of ids, to give to LockAll.
func Names[T ID](kind string, ids ...T) []string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = Name(kind, id)
	}
	return names
}
