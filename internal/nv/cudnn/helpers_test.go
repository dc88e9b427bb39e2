package cudnn_test

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/half"
	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/nvtest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestMain(m *testing.M) { os.Exit(nvtest.Main(m)) }

// A rig is one test's GPU. Its methods end the test if they fail.
type rig struct {
	testing.TB
	gpu     *cuda.Context
	version int
	random  *rand.Rand
}

// keepOpen spares each test the start of a context.
var keepOpen *cuda.Context

func open(tb testing.TB) *rig {
	gpu, err := cuda.Open("cuda:0", cuda.Logger(nil))
	testenv.Need(tb, "gpu", err)
	r := &rig{TB: tb, gpu: gpu, random: rand.New(rand.NewPCG(1, 2))}
	if keepOpen == nil {
		r.ok(gpu.Retain())
		keepOpen = gpu
	}
	tb.Cleanup(func() { r.ok(gpu.Close()) })
	r.version, err = cudnn.Version()
	testenv.Need(tb, "cudnn", err)
	return r
}

func (r *rig) ok(errs ...error) {
	r.Helper()
	if err := errors.Join(errs...); err != nil {
		r.Fatalf("cuDNN %d: %v", r.version, err)
	}
}

func withHandle(s *cuda.Stream, fn func(raw *cuda.Raw, h cudnn.Handle) error) error {
	return s.Do(func(raw *cuda.Raw) error {
		h, err := raw.DNN()
		if err != nil {
			return err
		}
		return fn(raw, cudnn.Handle(h))
	})
}

// own destroys the plans when the test ends.
func (r *rig) own(plans ...*cudnn.Plan) {
	r.Cleanup(func() {
		r.ok(r.gpu.Stream().Do(func(*cuda.Raw) error {
			for _, p := range plans {
				p.Destroy()
			}
			return nil
		}))
	})
}

func (r *rig) tryPlans(op cudnn.Operation, n int) (plans []*cudnn.Plan, err error) {
	err = withHandle(r.gpu.Stream(), func(_ *cuda.Raw, h cudnn.Handle) error {
		plans, err = cudnn.Plans(h, op, n)
		return err
	})
	r.own(plans...)
	return plans, err
}

func (r *rig) plan(op cudnn.Operation) *cudnn.Plan {
	r.Helper()
	plans, err := r.tryPlans(op, 1)
	r.ok(err)
	r.Logf("cuDNN %d: %v: %v, %d bytes of workspace", r.version, op, plans[0], plans[0].Workspace)
	return plans[0]
}

func (r *rig) tryRestore(op cudnn.Operation, data []byte) (p *cudnn.Plan, err error) {
	err = withHandle(r.gpu.Stream(), func(_ *cuda.Raw, h cudnn.Handle) error {
		p, err = cudnn.Restore(h, op, data)
		return err
	})
	if err == nil {
		r.own(p)
	}
	return p, err
}

// roundTrip returns the plan that comes back from p's bytes.
func (r *rig) roundTrip(op cudnn.Operation, p *cudnn.Plan) *cudnn.Plan {
	r.Helper()
	data, err := p.MarshalBinary()
	r.ok(err)
	back, err := r.tryRestore(op, data)
	r.ok(err)
	if back.String() != p.String() || back.Workspace != p.Workspace {
		r.Errorf("%v with %d bytes of workspace came back as %v with %d", p, p.Workspace, back, back.Workspace)
	}
	return back
}

var (
	le    = binary.LittleEndian
	sizes = map[cudnn.Type]int{cudnn.F16: 2, cudnn.BF16: 2, cudnn.F32: 4, cudnn.F64: 8}
)

func encode(t cudnn.Type, values []float64) (data []byte) {
	for _, v := range values {
		switch t {
		case cudnn.F16:
			data = le.AppendUint16(data, half.ToF16(float32(v)))
		case cudnn.BF16:
			data = le.AppendUint16(data, half.ToBF16(float32(v)))
		case cudnn.F32:
			data = le.AppendUint32(data, math.Float32bits(float32(v)))
		default:
			data = le.AppendUint64(data, math.Float64bits(v))
		}
	}
	return data
}

func decode(t cudnn.Type, data []byte) (values []float64) {
	for element := range slices.Chunk(data, sizes[t]) {
		switch t {
		case cudnn.F16:
			values = append(values, float64(half.FromF16(le.Uint16(element))))
		case cudnn.BF16:
			values = append(values, float64(half.FromBF16(le.Uint16(element))))
		case cudnn.F32:
			values = append(values, float64(math.Float32frombits(le.Uint32(element))))
		default:
			values = append(values, math.Float64frombits(le.Uint64(element)))
		}
	}
	return values
}

// An array is device memory followed by guard bytes, and the values that it last had.
type array struct {
	typ    cudnn.Type
	values []float64
	buffer *cuda.Buffer[byte]
	addr   uintptr
}

var guard = slices.Repeat([]byte{0xa5}, 256)

func (r *rig) alloc(bytes int) (buffer *cuda.Buffer[byte], addr uintptr) {
	r.Helper()
	buffer, err := cuda.Alloc[byte](r.gpu.Stream(), bytes)
	r.ok(err)
	r.ok(r.gpu.Stream().Do(func(raw *cuda.Raw) error {
		addr, err = raw.Addr(buffer)
		return err
	}))
	return buffer, addr
}

func (r *rig) array(t cudnn.Type, values []float64) *array {
	r.Helper()
	a := &array{typ: t}
	a.buffer, a.addr = r.alloc(len(values)*sizes[t] + len(guard))
	r.write(a, values)
	return a
}

func (r *rig) write(a *array, values []float64) {
	r.Helper()
	data := encode(a.typ, values)
	a.values = decode(a.typ, data)
	r.ok(a.buffer.Write(r.Context(), r.gpu.Stream(), append(data, guard...)))
}

func (r *rig) read(a *array) []float64 {
	r.Helper()
	data := make([]byte, a.buffer.Len())
	r.ok(a.buffer.Read(r.Context(), r.gpu.Stream(), data))
	end := len(data) - len(guard)
	if !slices.Equal(data[end:], guard) {
		r.Errorf("the bytes after an array of %d were written", end)
	}
	a.values = decode(a.typ, data[:end])
	return a.values
}

func (r *rig) normal(n int, stddev float64) []float64 {
	values := make([]float64, n)
	for i := range values {
		values[i] = stddev * r.random.NormFloat64()
	}
	return values
}

func nans(n int) []float64 { return slices.Repeat([]float64{math.NaN()}, n) }

// workspace returns exactly what p asks for, full of rubbish.
func (r *rig) workspace(p *cudnn.Plan) uintptr {
	r.Helper()
	if p.Workspace == 0 {
		return 0
	}
	buffer, addr := r.alloc(int(p.Workspace))
	r.ok(buffer.Write(r.Context(), r.gpu.Stream(), slices.Repeat([]byte{0xff}, buffer.Len())))
	return addr
}

func (r *rig) run(p *cudnn.Plan, o cudnn.Operands) {
	r.Helper()
	workspace := r.workspace(p)
	r.ok(withHandle(r.gpu.Stream(), func(_ *cuda.Raw, h cudnn.Handle) error { return p.Run(h, o, workspace) }))
	r.ok(r.gpu.Stream().Wait(r.Context()))
}

// capture returns a function that replays some runs of p, and waits for them.
func (r *rig) capture(p *cudnn.Plan, o cudnn.Operands, runs int) (replay func()) {
	r.Helper()
	workspace := r.workspace(p)
	graph, err := r.gpu.Capture(func(s *cuda.Stream) error {
		return withHandle(s, func(_ *cuda.Raw, h cudnn.Handle) (err error) {
			for i := 0; i < runs && err == nil; i++ {
				err = p.Run(h, o, workspace)
			}
			return err
		})
	})
	r.ok(err)
	r.Cleanup(func() { r.ok(graph.Close()) })
	return func() {
		r.Helper()
		r.ok(graph.Launch(r.gpu.Stream()), r.gpu.Stream().Wait(r.Context()))
	}
}
