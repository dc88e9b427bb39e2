package engine

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// ModulePath starts the names of kiln's functions.
const ModulePath = "github.com/kiln/kiln"

// Interruption is what a trace panics with when its context has ended.
type Interruption struct{ Err error }

// Recover turns a panic into an error: a misuse as it is, and any other with where it began. Defer it.
func Recover(err *error) {
	switch r := recover().(type) {
	case nil:
	case *ir.Error:
		*err = r
	case Interruption:
		*err = r.Err
	case error:
		*err = fmt.Errorf("%s: panic: %w", panicSite(), r)
	default:
		*err = fmt.Errorf("%s: panic: %v", panicSite(), r)
	}
}

// panicSite names the line that panicked and, if that is kiln's, the user's line that led there.
func panicSite() string {
	var pcs [64]uintptr
	stack := runtime.CallersFrames(pcs[:runtime.Callers(3, pcs[:])])
	var places []string
	for more := true; more; {
		var f runtime.Frame
		f, more = stack.Next()
		if strings.HasPrefix(f.Function, "runtime.") {
			continue
		}
		ours := strings.HasPrefix(f.Function, ModulePath) && !strings.HasSuffix(f.File, "_test.go")
		if place := fmt.Sprintf("%s:%d", filepath.Base(f.File), f.Line); !ours {
			return strings.Join(append([]string{place}, places...), ": ")
		} else if places == nil {
			places = []string{place}
		}
	}
	return strings.Join(places, "")
}
