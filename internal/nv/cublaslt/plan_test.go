package cublaslt_test

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/half"
	lt "github.com/kiln/kiln/internal/nv/cublaslt"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nvtest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestMain(m *testing.M) { os.Exit(nvtest.Main(m)) }

func ok(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) (c *cuda.Context, h lt.Handle) {
	c, err := cuda.Open("cuda:0", cuda.Logger(nil))
	testenv.Need(t, "gpu", err)
	t.Cleanup(func() { ok(t, c.Close()) })
	ok(t, c.Stream().Do(func(r *cuda.Raw) error {
		handle, err := r.BLAS()
		h = lt.Handle(handle)
		return err
	}))
	return c, h
}

var (
	le        = binary.LittleEndian
	sizes     = map[lt.Type]int{lt.F16: 2, lt.BF16: 2, lt.F32: 4, lt.F64: 8}
	tolerance = map[lt.Type]float64{lt.F16: 2e-3, lt.BF16: 2e-2, lt.F32: 1e-5, lt.F64: 1e-12}
)

func encode(t lt.Type, values []float64) (data []byte) {
	for _, v := range values {
		switch t {
		case lt.F16:
			data = le.AppendUint16(data, half.ToF16(float32(v)))
		case lt.BF16:
			data = le.AppendUint16(data, half.ToBF16(float32(v)))
		case lt.F32:
			data = le.AppendUint32(data, math.Float32bits(float32(v)))
		case lt.F64:
			data = le.AppendUint64(data, math.Float64bits(v))
		}
	}
	return data
}

func decode(t lt.Type, data []byte) float64 {
	switch t {
	case lt.F16:
		return float64(half.FromF16(le.Uint16(data)))
	case lt.BF16:
		return float64(half.FromBF16(le.Uint16(data)))
	case lt.F32:
		return float64(math.Float32frombits(le.Uint32(data)))
	}
	return math.Float64frombits(le.Uint64(data))
}

// An operand is a batch of matrices on the device, with its values before the product and those wanted after.
type operand struct {
	lt.Matrix
	before, want []float64
	buffer       *cuda.Buffer[byte]
}

// newOperand draws eighths from -1 to 1, which every type holds exactly, and aligns them no better than m says.
func newOperand(t *testing.T, s *cuda.Stream, rng *rand.Rand, m lt.Matrix, rows, cols int64, batch int) *operand {
	m.LD = cmp.Or(m.LD, rows)
	o := &operand{Matrix: m, before: make([]float64, m.LD*cols+m.Stride*int64(batch-1))}
	for i := range o.before {
		o.before[i] = float64(rng.IntN(17)-8) / 8
	}
	o.want = append(o.want, o.before...)
	whole, err := cuda.Alloc[byte](s, m.Align+len(o.before)*sizes[m.Type])
	ok(t, err)
	o.buffer, err = whole.Slice(m.Align, whole.Len())
	ok(t, err)
	return o
}

func (o *operand) index(batch int, row, col int64, transposed bool) int64 {
	if transposed {
		row, col = col, row
	}
	return int64(batch)*o.Stride + col*o.LD + row
}

const alpha, beta = 0.5, -2

// expect fills in what the product should leave in d.
func expect(g lt.Gemm, beta float64, a, b, c, d, bias *operand) {
	for batch := range max(g.Batch, 1) {
		for i := range g.M {
			for j := range g.N {
				var sum float64
				for p := range g.K {
					sum += a.before[a.index(batch, i, p, g.TransA)] * b.before[b.index(batch, p, j, g.TransB)]
				}
				v := alpha*sum + beta*c.before[c.index(batch, i, j, false)]
				if g.Epilogue == lt.Bias {
					v += bias.before[i]
				}
				d.want[d.index(batch, i, j, false)] = v
			}
		}
	}
}

func TestProducts(t *testing.T) {
	c, h := open(t)
	f64, f16, bf16 := lt.Matrix{Type: lt.F64}, lt.Matrix{Type: lt.F16}, lt.Matrix{Type: lt.BF16}
	for name, g := range map[string]lt.Gemm{
		"f32":                {M: 5, N: 7, K: 3},
		"f64":                {M: 5, N: 7, K: 3, A: f64, B: f64, D: f64, TransA: true},
		"f16":                {A: f16, B: f16, D: f16, TransB: true},
		"bf16":               {A: bf16, B: bf16, D: bf16, TransA: true, TransB: true},
		"bf16 to f32":        {A: bf16, B: bf16},
		"tf32":               {Compute: lt.ComputeTF32},
		"leading dimensions": {A: lt.Matrix{LD: 67}, B: lt.Matrix{LD: 40}, D: lt.Matrix{LD: 72}},
		"misaligned": {A: lt.Matrix{Align: 4}, B: lt.Matrix{Align: 8}, D: lt.Matrix{Align: 4},
			Compute: lt.ComputeTF32},
		"batch sharing B":     {Batch: 3, A: lt.Matrix{Stride: 64*32 + 1}, D: lt.Matrix{Stride: 64 * 48}},
		"C apart":             {C: lt.Matrix{LD: 64}},
		"device scalars":      {DeviceScalars: true, Compute: lt.ComputeTF32, TransB: true},
		"deterministic, long": {M: 16, N: 16, K: 2048, Deterministic: true},
		"bias":                {Epilogue: lt.Bias},
		"bias, bf16 to f32":   {Epilogue: lt.Bias, A: bf16, B: bf16, TransA: true},
	} {
		g.M, g.N, g.K, g.MaxWorkspace = cmp.Or(g.M, 64), cmp.Or(g.N, 48), cmp.Or(g.K, 32), 4<<20
		t.Run(name, func(t *testing.T) { checkProduct(t, c, h, g) })
	}
}

// checkProduct runs each algorithm as a back end would: restored from bytes, and captured.
func checkProduct(t *testing.T, c *cuda.Context, h lt.Handle, g lt.Gemm) {
	s, rng, batch := c.Stream(), rand.New(rand.NewPCG(1, 2)), max(g.Batch, 1)
	stored := func(m lt.Matrix, rows, cols int64, transposed bool) *operand {
		if transposed {
			rows, cols = cols, rows
		}
		return newOperand(t, s, rng, m, rows, cols, batch)
	}
	a, b, d := stored(g.A, g.M, g.K, g.TransA), stored(g.B, g.K, g.N, g.TransB), stored(g.D, g.M, g.N, false)
	addend := d
	if g.C != (lt.Matrix{}) {
		addend = stored(g.C, g.M, g.N, false)
	}
	bias := stored(lt.Matrix{Type: g.D.Type}, g.M, 1, false)
	scalars := stored(lt.Matrix{}, 8, 1, false)
	o := lt.Operands{Alpha: alpha, Beta: beta}
	if g.Epilogue != 0 {
		o.Beta = 0
	}
	expect(g, o.Beta, a, b, addend, d, bias)
	scalars.before[0], scalars.before[4], scalars.want = alpha, beta, scalars.before
	if g.DeviceScalars {
		o.Alpha, o.Beta = 0, 0
	}
	addresses := map[*uintptr]*operand{&o.A: a, &o.B: b, &o.C: addend, &o.D: d, &o.Bias: bias, &o.AlphaAddr: scalars}

	plan, err := lt.NewPlan(g)
	ok(t, err)
	defer plan.Destroy()
	var algorithms []lt.Algorithm
	ok(t, s.Do(func(*cuda.Raw) error {
		algorithms, err = plan.Algorithms(h, 4)
		return err
	}))
	for n, algorithm := range algorithms {
		graph, err := c.Capture(func(s *cuda.Stream) error {
			return s.Do(func(r *cuda.Raw) error {
				for addr, x := range addresses {
					*addr, err = r.Addr(x.buffer)
					ok(t, err)
				}
				o.BetaAddr = o.AlphaAddr + 16
				o.Workspace, o.WorkspaceSize, err = r.Workspace()
				return errors.Join(err, plan.Run(h, driver.Stream(r.Stream()), algorithm, o))
			})
		})
		ok(t, err)
		for _, x := range addresses {
			ok(t, x.buffer.Write(t.Context(), s, encode(x.Type, x.before)))
		}
		ok(t, graph.Launch(s), graph.Close())
		for name, x := range map[string]*operand{"A": a, "B": b, "C": addend, "D": d, "bias": bias} {
			got := make([]byte, x.buffer.Len())
			ok(t, x.buffer.Read(t.Context(), s, got))
			for i, want := range x.want {
				v := decode(x.Type, got[i*sizes[x.Type]:])
				if math.IsNaN(v) || math.Abs(v-want) > tolerance[x.Type]*(1+math.Abs(want)) {
					t.Fatalf("algorithm %d: element %d of %s is %v, want %v", n, i, name, v, want)
				}
			}
		}
	}
}

func TestMisuse(t *testing.T) {
	_, h := open(t)
	plan, err := lt.NewPlan(lt.Gemm{M: 8, N: 8, K: 8, Epilogue: lt.Bias, DeviceScalars: true})
	ok(t, err)
	_, emptyErr := lt.NewPlan(lt.Gemm{M: 8, N: 8})
	errs := map[string]error{
		"positive":  emptyErr,
		"workspace": plan.Run(h, 0, lt.Algorithm{Workspace: 1}, lt.Operands{}),
		"bias":      plan.Run(h, 0, lt.Algorithm{}, lt.Operands{}),
		"alpha":     plan.Run(h, 0, lt.Algorithm{}, lt.Operands{Bias: 256}),
	}
	plan.Destroy()
	plan.Destroy()
	errs["destroyed"] = plan.Run(h, 0, lt.Algorithm{}, lt.Operands{})
	for word, err := range errs {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want %q", err, word)
		}
	}
}
