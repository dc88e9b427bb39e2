package share

import (
	_ "embed" // for the kernel's text
	"fmt"
	"sync"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
)

//go:embed merge.cu
var mergeText string

const lanes = 4 // elements for each thread

// cTypes gives the type that an element is stored in, and computed in. Integers are unsigned, so that they wrap.
var cTypes = map[kiln.DType][2]string{
	kiln.Bool: {"u8", "u8"}, kiln.Uint8: {"u8", "u8"}, kiln.Int32: {"u32", "u32"}, kiln.Int64: {"u64", "u64"},
	kiln.Int8: {"u8", "u8"}, kiln.Int4: {"u8", "u8"}, kiln.Uint4: {"u8", "u8"},
	kiln.Int16: {"u16", "u16"}, kiln.Uint16: {"u16", "u16"},
	kiln.Float16: {"f16", "float"}, kiln.BFloat16: {"bf16", "float"},
	kiln.Float32: {"float", "float"}, kiln.Float64: {"double", "double"},
}

func (r rule) source() string {
	types := cTypes[r.dtype]
	return fmt.Sprintf("%s\n#define STORED %s\n#define WIDE %s\n#define AVERAGE %t\n#define LANES %d\n%s",
		codegen.Prelude, types[0], types[1], r.average, lanes, mergeText)
}

var kernels sync.Map // by rule

func (r rule) kernel() *cuda.Kernel {
	k, ok := kernels.Load(r)
	if !ok {
		k, _ = kernels.LoadOrStore(r, cuda.NewKernel("exchange", r.source()))
	}
	return k.(*cuda.Kernel)
}
