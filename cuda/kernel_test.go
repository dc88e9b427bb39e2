package cuda_test

import (
	"encoding/binary"
	"math"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/nvrtc"
	"github.com/kiln/kiln/internal/nv/sim"
)

var single = cuda.Config{Grid: cuda.Dim{X: 1}, Block: cuda.Dim{X: 1}}

func TestElementwise(t *testing.T) {
	s := open(t).Stream()
	for _, n := range []int{0, 1, 255, 256, 257, 10_000} {
		x, guarded := upload(t, s, ramp(n)), floats(t, s, n+1)
		ok(t, add(s, 1, x, must(guarded.Slice(0, n))(t)))
		equal(t, download(t, s, guarded), append(ramp(n), 0))
	}
}

var everyType = cuda.NewKernel("ns::every<3>", `
struct Pair { int a; double b; };
typedef float Real;
namespace ns {
template <int N> __global__ void __launch_bounds__(64) every(double* out, signed char a, unsigned short b, int c,
		unsigned long long d, float e, /* wide */ double f, bool g, Pair h, Real i, const void* j) {
	double all[] = {N * SCALE, 1.0 * a, 1.0 * b, 1.0 * c, 1.0 * d, e, f, 1.0 * g, 1.0 * h.a, h.b, i, j ? 1.0 : 0.0};
	for (int k = 0; k < 12; k++) out[k] = all[k];
}
}`, cuda.CompilerFlags("-DSCALE=0.5"))

func everyTypeArgs(out *cuda.Buffer[float64]) []any {
	pair := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, 8), math.Float64bits(9.5))
	return []any{out, -128, 65535, int64(-3), uint64(1 << 63), 0.5, float32(6), true, pair, 10.0, nil}
}

func TestArgumentsOfEveryType(t *testing.T) {
	s := open(t).Stream()
	out := must(cuda.Alloc[float64](s, 12))(t)
	ok(t, s.Launch(everyType, single, everyTypeArgs(out)...))
	equal(t, download(t, s, out), []float64{1.5, -128, 65535, -3, 1 << 63, 0.5, 6, 1, 8, 9.5, 10, 0})
}

func TestArgumentsAreChecked(t *testing.T) {
	s := open(t).Stream()
	out := must(cuda.Alloc[float64](s, 12))(t)
	for _, tc := range []struct {
		at    int
		arg   any
		words []string
	}{
		{0, floats(t, s, 24), []string{"argument 1", "Buffer[float32]", "double* out"}},
		{0, make([]float64, 12), []string{"[]float64"}},
		{0, 4096, []string{"is int"}},
		{1, 128, []string{"128 does not fit", "signed char a"}},
		{2, -1, []string{"-1 does not fit"}},
		{3, 1 << 31, []string{"does not fit", "int c"}},
		{3, 1.0, []string{"is float64"}},
		{3, nil, []string{"argument 4"}},
		{4, out, []string{"unsigned long long d"}},
		{5, 1, []string{"is int", "float e"}},
		{7, "yes", []string{"is string"}},
		{8, make([]byte, 12), []string{"12 bytes", "has 16"}},
		{9, out, []string{"Real i"}},
	} {
		args := everyTypeArgs(out)
		args[tc.at] = tc.arg
		fails(t, s.Launch(everyType, single, args...), append(tc.words, "Launch ns::every<3>")...)
	}
	fails(t, s.Launch(everyType, single, out), "takes 11 arguments, not 1")
	equal(t, download(t, s, out), make([]float64, 12))

	args := everyTypeArgs(out)
	args[0], args[10] = out.Bytes(), addressOf(t, s, out)
	ok(t, s.Launch(everyType, single, args...))
	equal(t, download(t, s, out)[11:], []float64{1})
}

func TestShapesAreChecked(t *testing.T) {
	s := open(t).Stream()
	bounded := cuda.NewKernel("bounded", `extern "C" __global__ void __launch_bounds__(64) bounded() {}`)
	ok(t, s.Launch(bounded, cuda.Config{Grid: single.Grid, Block: cuda.Dim{X: 8, Y: 8}}))
	for word, config := range map[string]cuda.Config{
		"no threads":     {},
		"grid {-5":       cuda.Elementwise(-5),
		"grid {1 65536":  {Grid: cuda.Dim{X: 1, Y: 1 << 16}, Block: single.Block},
		"block {1 0 65}": {Grid: single.Grid, Block: cuda.Dim{X: 1, Z: 65}},
		"the 64 threads": {Grid: single.Grid, Block: cuda.Dim{X: 13, Y: 5}},
		"shared memory":  {Grid: single.Grid, Block: single.Block, Shared: 1 << 30},
	} {
		fails(t, s.Launch(bounded, config), word)
	}
}

func TestLargeSharedMemoryAndThreeDimensions(t *testing.T) {
	c := open(t)
	s := c.Stream()
	reverse := cuda.NewKernel("reverse", `__global__ void reverse(float* x, int n) {
		extern __shared__ float tile[];
		x += n * (blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z));
		int first = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
		int step = blockDim.x * blockDim.y * blockDim.z;
		for (int i = first; i < n; i += step) tile[i] = x[i];
		__syncthreads();
		for (int i = first; i < n; i += step) x[i] = tile[n - 1 - i];
	}`)
	for _, n := range []int{100, c.Device().SharedMemory / 4, 200} {
		want := ramp(6 * n)
		x := upload(t, s, want)
		ok(t, s.Launch(reverse,
			cuda.Config{Grid: cuda.Dim{X: 1, Y: 2, Z: 3}, Block: cuda.Dim{X: 4, Y: 3, Z: 2}, Shared: 4 * n}, x, n))
		for block := range slices.Chunk(want, n) {
			slices.Reverse(block)
		}
		equal(t, download(t, s, x), want)
	}
}

func TestOverlap(t *testing.T) {
	c := open(t)
	double := cuda.NewKernel("twice", `__global__ void twice(float* x) {
	#if __CUDA_ARCH__ >= 900
		asm volatile("griddepcontrol.wait;" ::: "memory");
	#endif
		x[threadIdx.x] *= 2;
	}`)
	own := c.Stream()
	x := floats(t, own, 256)
	config := cuda.Elementwise(256)
	config.Overlap = true
	queue := func(s *cuda.Stream) error {
		ok(t, slowFill(s, x, 1), s.Launch(double, config, x))
		return s.Launch(double, config, x)
	}
	ok(t, queue(own))
	holds(t, own, x, 4)
	ok(t, x.Zero(own), must(c.Capture(queue))(t).Launch(own))
	holds(t, own, x, 4)
}

func TestCompileErrors(t *testing.T) {
	c := open(t)
	broken := cuda.NewKernel("broken", "__global__ void broken() {\n  no_such_name++;\n}")
	fails(t, c.Load(broken), "kernel broken", "kernel.cu", "no_such_name")
	fails(t, c.Stream().Launch(broken, single), "no_such_name")
	fails(t, c.Load(cuda.NewKernel("absent", source)), "absent")
	ok(t, c.Load(axpy))
}

func TestCubin(t *testing.T) {
	c := open(t)
	s, d := c.Stream(), c.Device()
	cubin := must(nvrtc.Compile(nvrtc.Source{Code: source, SM: 10*d.Major + d.Minor}))(t).Cubin
	kernel, x := cuda.NewKernelCubin("fill", cubin), floats(t, s, 1)
	ok(t, s.Launch(kernel, single, x, int32(1), float32(2), int32(0)))
	holds(t, s, x, 2)
	fails(t, s.Launch(kernel, single, x, x, 2.0, 0), "argument 2", "of 4 bytes")
	fails(t, s.Launch(kernel, single, x), "takes 4 arguments")
	fails(t, c.Load(cuda.NewKernelCubin("absent", cubin)), "no kernel absent")
	fails(t, c.Load(cuda.NewKernelCubin("fill", cubin[:len(cubin)/2])), "cut short")
	fails(t, c.Load(cuda.NewKernelCubin("fill", nil)), "not a cubin")
}

const storePTX = `
.version 6.4
.target sm_75
.address_size 64

.visible .entry store(.param .u64 out, .param .f32 value)
{
	.reg .b64 %rd<3>;
	.reg .f32 %f<2>;
	ld.param.u64 %rd1, [out];
	ld.param.f32 %f1, [value];
	cvta.to.global.u64 %rd2, %rd1;
	st.global.f32 [%rd2], %f1;
	ret;
}
`

func TestPTX(t *testing.T) {
	c := open(t)
	fails(t, c.Load(cuda.NewKernelPTX("store", source)), "not PTX")
	if sim.Active() {
		t.Skip("the simulator cannot run PTX")
	}
	s, kernel := c.Stream(), cuda.NewKernelPTX("store", storePTX)
	x := floats(t, s, 1)
	ok(t, s.Launch(kernel, single, x, 2.5))
	holds(t, s, x, 2.5)
	fails(t, s.Launch(kernel, single, x, 2), "is int", ".f32 value")
	fails(t, c.Load(cuda.NewKernelPTX("store", storePTX+"nonsense;")), "CUDA_ERROR_INVALID_PTX", "nonsense")
}

// A driver refuses PTX from a newer NVRTC, and takes its cubins.
func TestNVRTCNewerThanTheDriver(t *testing.T) {
	if !simulate(t, sim.Driver(12000)) {
		return
	}
	major, minor, err := nvrtc.Version()
	if err != nil || 1000*major+10*minor <= 12000 {
		t.Fatalf("NVRTC is %d.%d: %v", major, minor, err)
	}
	s := open(t).Stream()
	x := floats(t, s, 3)
	ok(t, slowFill(s, x, 1))
	holds(t, s, x, 1)
}

func TestOneKernelOnDifferentGPUs(t *testing.T) {
	if !simulate(t, sim.Devices(sim.Device{SM: 80}, sim.Device{SM: 90})) {
		return
	}
	for _, name := range []string{"cuda:0", "cuda:1"} {
		s := openNamed(t, name).Stream()
		x := floats(t, s, 3)
		ok(t, slowFill(s, x, 1))
		holds(t, s, x, 1)
	}
}

func TestLaunchAllocatesAtMostOnce(t *testing.T) {
	s := open(t).Stream()
	x := floats(t, s, 300)
	got := testing.AllocsPerRun(200, func() {
		if err := add(s, float32(x.Len()), x, x); err != nil {
			t.Fatal(err)
		}
	})
	limit := 1.0
	info, ok := debug.ReadBuildInfo()
	if ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		limit = 10 // the race detector makes pools forget a quarter of what they are given
	}
	if got > limit {
		t.Errorf("a launch allocates %v times", got)
	}
}
