package kiln

import (
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
)

// moduleFolder is where this module's files are, as stack frames name them.
var moduleFolder = func() string {
	_, file, _, _ := runtime.Caller(0)
	return path.Dir(file)
}()

// libraries are the packages that make nodes on a user's behalf. They also loop through the standard slices.
var libraries = []string{
	"", "/dist", "/nn", "/nn/models", "/optim", "/data", "/train", "/internal/compiler/ir", "/internal/compiler/grad",
}

// frame is what matters of one entry on the call stack.
type frame struct {
	file    string
	line    int
	library bool   // it is kiln's code, on behalf of a caller
	call    string // its name as a user knows it; "" if they would not
}

var frames sync.Map // by program counter

func frameAt(pc uintptr) frame {
	if known, ok := frames.Load(pc); ok {
		return known.(frame)
	}
	found, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	f := frame{file: found.File, line: found.Line}
	name, ours := strings.CutPrefix(found.Function, engine.ModulePath)
	pkg, name, _ := strings.Cut(name, ".")
	// A closure is named for whichever function its maker was inlined into, so both its name and its file count.
	folder, inModule := strings.CutPrefix(path.Dir(found.File), moduleFolder)
	f.library = ours && slices.Contains(libraries, pkg) ||
		inModule && slices.Contains(libraries, folder) || pkg == "slices"
	f.library = f.library && !strings.HasSuffix(found.File, "_test.go")
	name = strings.NewReplacer("(*", "", ")", "", "[...]", "", "Tensor.", "", "-fm", "",
		"maxPool.", "MaxPool.").Replace(name)
	last := name[strings.LastIndex(name, ".")+1:]
	exported := last != "" && unicode.IsUpper(rune(last[0])) && unicode.IsUpper(rune(name[0]))
	container := pkg == "/nn/models" || strings.HasPrefix(name, "Sequential.") || strings.HasPrefix(name, "Func.")
	if f.library && ours && exported && !container && !strings.HasPrefix(pkg, "/internal") {
		f.call = strings.TrimPrefix(strings.TrimPrefix(pkg, "/")+"."+name, ".")
	}
	frames.Store(pc, f)
	return f
}

// locate finds the innermost line of the user's code on the stack, and the function of kiln's that it called.
func locate(site *ir.Site) {
	var pcs [48]uintptr
	site.Call = ""
	for _, pc := range pcs[:runtime.Callers(2, pcs[:])] {
		f := frameAt(pc)
		if !f.library {
			site.File, site.Line = f.file, f.line
			return
		}
		if f.call != "" {
			site.Call = f.call
		}
	}
}

func caller() ir.Site {
	var site ir.Site
	locate(&site)
	return site
}
