package engine

import (
	"fmt"
	"path"
	"runtime"
	"strings"
	"sync"
)

// place is the top of the stack of a call that locks. It is deep enough to get past
// Baton's own packages, and is turned into text only for a hold or a wait that lasts.
type place [5]uintptr

// record must be called by Acquire.
func (p *place) record() {
	const ownFrames = 3 // Callers, record and Acquire
	runtime.Callers(ownFrames, p[:])
}

// placeTexts has the text of each place. A program has only so many.
var placeTexts sync.Map

// String is the folder, file and line of the nearest caller outside Baton.
func (p place) String() string {
	if text, known := placeTexts.Load(p); known {
		return text.(string)
	}
	frames := runtime.CallersFrames(p[:])
	frame, more := frames.Next()
	for more && inBaton(frame.Function) {
		frame, more = frames.Next()
	}
	folder, file := path.Split(frame.File)
	text := fmt.Sprintf("%s/%s:%d", path.Base(folder), file, frame.Line)
	placeTexts.Store(p, text)
	return text
}

func inBaton(function string) bool {
	for _, name := range []string{"client", "semaphore", "rwlock", "txn", "once"} {
		if strings.HasPrefix(function, "github.com/batonlock/baton/"+name+".") {
			return true
		}
	}
	return false
}
