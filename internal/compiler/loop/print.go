package loop

import (
	"fmt"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
)

func (b *Buffer) String() string { return fmt.Sprint("b", b.ID) }

func (s *Storage) String() string {
	return fmt.Sprint([...]string{"arena+", "input ", "output ", "variable ", "literal ", "scratch+"}[s.Place], s.Index)
}

// String lists the kernel, an instruction to a line.
func (k *Kernel) String() string {
	var w strings.Builder
	w.WriteString("for")
	for d, length := range k.Dims {
		fmt.Fprintf(&w, " i%d<%d", d, length)
		if k.Reduced[d] {
			w.WriteString("(reduced)")
		}
	}
	for i, in := range k.Code {
		fmt.Fprintf(&w, "\n\tv%d %v = ", i, in.DType)
		at := in.Index.Append(nil)
		switch in.Kind {
		case Const:
			fmt.Fprint(&w, in.Const.F+float64(in.Const.I))
		case Position:
			w.Write(at)
		case Load:
			fmt.Fprintf(&w, "%v[%s]", in.Buffer, at)
		case Compute:
			fmt.Fprint(&w, in.Op)
		case Random:
			fmt.Fprintf(&w, "random %d[%s]", in.Stream, at)
		case Reduce:
			fmt.Fprint(&w, "reduce ", in.Op)
		case Store:
			fmt.Fprintf(&w, "%s %v[%s]",
				map[bool]string{false: "store", true: "add to"}[in.Op == ir.OpAdd], in.Buffer, at)
			if in.Parts > 0 {
				fmt.Fprintf(&w, " in %d parts, the sum of", in.Parts)
			}
		}
		for _, a := range in.Args {
			fmt.Fprint(&w, " v", a)
		}
	}
	return w.String()
}
