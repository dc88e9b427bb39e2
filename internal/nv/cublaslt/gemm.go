package cublaslt

import (
	"cmp"
	"fmt"
)

// Type is the type of a matrix's elements, a cudaDataType_t.
type Type int32

// The element types.
const (
	F32  Type = 0
	F64  Type = 1
	F16  Type = 2
	BF16 Type = 14
)

// Compute is the arithmetic of a product, a cublasComputeType_t.
type Compute int32

// The kinds of arithmetic. With Compute64F, alpha and beta are float64; otherwise float32.
const (
	Compute32F  Compute = 68
	Compute64F  Compute = 70
	ComputeTF32 Compute = 77
)

// Epilogue is work fused after a product, a cublasLtEpilogue_t. The zero value is none.
type Epilogue uint32

// Bias adds a vector of M elements to each column. It has D's type, is aligned to 256, and serves the whole batch.
const Bias Epilogue = 4

// Matrix says how an operand lies in memory.
type Matrix struct {
	Type   Type
	LD     int64 // elements from one stored column to the next; 0 means the stored rows
	Stride int64 // elements from one matrix of the batch to the next; 0 shares one matrix
	Align  int   // bytes, a power of two, that the address is a multiple of; 0 means 256
}

// Gemm describes D = epilogue(alpha * op(A)·op(B) + beta * C), where op(A) is M×K and op(B) is K×N.
// It is comparable, so it can be a map's key.
type Gemm struct {
	M, N, K        int64
	Batch          int  // 0 means 1
	TransA, TransB bool // A is stored K×M; B is stored N×K
	A, B, D        Matrix
	C              Matrix  // the zero value means the same as D
	Compute        Compute // 0 means Compute64F for F64 operands, else Compute32F
	DeviceScalars  bool    // alpha and beta are read from device memory when the product runs
	Epilogue       Epilogue

	MaxWorkspace  int64 // bytes that an algorithm may ask for
	Deterministic bool  // split K only where the parts are summed afterwards, in the compute type
	// FixedOrder prefers kernels that share out their tiles in advance to those that draw them from a counter. Clearing
	// that takes some microseconds, which pays only where other work holds some of the multiprocessors for long.
	FixedOrder bool
}

func (g Gemm) String() string {
	op := map[bool]string{false: "N", true: "T"}
	return fmt.Sprintf("GEMM %s%s of %d×%d×%d, batch %d", op[g.TransA], op[g.TransB], g.M, g.N, g.K, max(g.Batch, 1))
}

// withDefaults fills in the fields whose zero value stands for another.
func (g Gemm) withDefaults() Gemm {
	g.Batch = cmp.Or(g.Batch, 1)
	g.C = cmp.Or(g.C, g.D)
	if g.Compute == 0 {
		g.Compute = Compute32F
		if g.A.Type == F64 {
			g.Compute = Compute64F
		}
	}
	return g
}

// alignment returns what an algorithm may assume of the start of every matrix in the batch.
func (m Matrix) alignment(batch int) uint32 {
	align := int64(min(cmp.Or(m.Align, 256), 256))
	if batch > 1 {
		align |= m.Stride * m.Type.size()
	}
	return uint32(align & -align)
}

func (t Type) size() int64 {
	switch t {
	case F64:
		return 8
	case F16, BF16:
		return 2
	}
	return 4
}
