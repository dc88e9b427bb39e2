package sim_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nvrtc"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// semantics counts its failures by line. It holds on any GPU, so it checks the simulator against CUDA's rules.
const semantics = `#define CHECK(x) if (!(x)) atomicAdd(failures + __LINE__, 1)
template <class T> __device__ __forceinline__ T sum(T x, int width) {
#pragma unroll
  for (int bit = width / 2; bit; bit /= 2) x += __shfl_xor_sync(~0u, x, bit, width);
  return x;
}
__device__ __noinline__ bool near(double x, double y) { return fabs(x - y) < 1e-5; }
struct __align__(16) Packet { unsigned short h[8]; };
__constant__ int primes[] = {2, 3, 5, 7};
extern "C" __global__ void __launch_bounds__(128, 1) k(int* __restrict__ failures, unsigned* count, float one) {
  __shared__ __align__(16) float row[96];
  extern __shared__ int dynamic[];
  int t = threadIdx.y * blockDim.x + threadIdx.x, lane = t % warpSize;
  if (t >= 96) return;
  row[t] = t + blockIdx.x;
  dynamic[t] = -t;
  __syncthreads();
  CHECK(row[95 - t] == 95 - t + blockIdx.x && dynamic[95 - t] == t - 95);
  CHECK(reinterpret_cast<float4*>(row)[1].w == 7 + blockIdx.x && alignof(Packet) == 16 && primes[t % 4] > 1);
  CHECK(__syncthreads_count(t % 3 == 0) == 32 && __syncthreads_and(t < 96) && !__syncthreads_or(0));
  CHECK(sum(float(lane), 32) == 496 && sum(0.5, 8) == 4 && sum(1ll << 40, 2) == 1ll << 41 && sum(1u, 16) == 16);
  CHECK(__shfl_sync(~0u, t, 11, 8) == t / 8 * 8 + 3);
  CHECK(__shfl_down_sync(~0u, t, 3, 16) == (t % 16 < 13 ? t + 3 : t));
  CHECK(__shfl_up_sync(~0u, t, 2, 4) == (t % 4 < 2 ? t : t - 2));
  CHECK(__ballot_sync(~0u, lane & 1) == 0xaaaaaaaa && __all_sync(~0u, 1) && __any_sync(~0u, lane == 9));
  if (lane < 16) CHECK(__shfl_xor_sync(0xffff, t, 1) == (t ^ 1));
  __syncwarp();
  if (lane >= 8) return;
  CHECK(sum(1, 8) == 8);
  __threadfence();
  atomicInc(count, 99);
  atomicMax(count + 1, unsigned(t));
  atomicOr(count + 2, 1u << blockIdx.x);
  atomicCAS(count + 3, 0u, gridDim.x);
  CHECK(near(expf(one) * __expf(-one), 1) && near(__logf(one) + log1pf(expm1f(one)), 1) && near(erff(one), 0.8427008));
  CHECK(near(tanhf(one), 0.7615942) && near(powf(2 * one, 3), 8) && fmodf(-7 * one, 2) == -1 && fmaf(one, 2, 3) == 5);
  CHECK(cospif(one / 2) == 0 && cospif(one) == -1 && near(sinpif(one / 6), 0.5));
  CHECK(near(rsqrtf(4 * one) + rsqrt(4.0), 1));
  CHECK(rintf(2.5f * one) == 2 && truncf(-1.5f * one) == -1 && floorf(-one / 2) == -1);
  CHECK(near(__fdividef(one, 4), 0.25));
  CHECK(isnan(sqrtf(-one)) && fmaxf(sqrtf(-one), 2) == 2 && max(one, sqrtf(-one)) == 1 && min(t, -1) == -1);
  CHECK(__umulhi(1u << 31, 6) == 3 && __float_as_uint(one) == 0x3f800000 && __longlong_as_double(1ll << 62) == 2);
  CHECK(__float2int_rz(1e20f * one) == 0x7fffffff && __popc(7) == 3);
  CHECK(__byte_perm(0x03020100, 0x07060504, 0x7531) == 0x07050301);
  CHECK(make_uint2(1, 2).y == 2 && __ldg(failures) == 0 && __ldcs(failures) == 0);
}`

func checkSemantics(g gpu, sm int) {
	lines := strings.Split(semantics, "\n")
	failures, count := upload(g, make([]int32, len(lines)+1)...), upload[uint32](g, 0, 0, 0, 0)
	a := args(failures, count)
	a.Float32(1)
	f := must(must(driver.LoadModule(must(nvrtc.Compile(nvrtc.Source{Code: semantics, SM: sm})).Cubin)).Function("k"))
	g.ok(f.Launch(g.stream, driver.Config{Grid: [3]int{6}, Block: [3]int{16, 8}, Shared: 96 * 4}, a))
	for i, n := range download[int32](g, failures, len(lines)+1)[1:] {
		if n != 0 {
			g.Errorf("%d threads fail %s", n, lines[i])
		}
	}
	expect[uint32](g, "atomics", count, 6*24%100, 71, 63, 6)
}

func TestKernelSemantics(t *testing.T) { onGPU(t, func(g gpu) { checkSemantics(g, 90) }) }

func TestKernelSemanticsOnTheRealGPU(t *testing.T) {
	testenv.Need(t, "gpu", driver.Init())
	testenv.Need(t, "nvrtc", errOf(nvrtc.Load()))
	d := must(driver.DeviceAt(0))
	checkSemantics(open(t, 0),
		10*must(d.Attribute(driver.ComputeCapabilityMajor))+must(d.Attribute(driver.ComputeCapabilityMinor)))
}

func TestUndefinedValuesAreNaN(t *testing.T) {
	onGPU(t, func(g gpu) {
		out := upload(g, make([]float32, 4)...)
		g.ok(launch(kernel(`extern "C" __global__ void k(float* out) {
			__shared__ float s;
			out[2 * blockIdx.x] = s;
			s = 1;
			out[2 * blockIdx.x + 1] = __shfl_down_sync(~0u, s, 1);
		}`), g.stream, 2, 1, out))
		got := download[float32](g, out, 4)
		if slices.ContainsFunc(got, func(x float32) bool { return !math.IsNaN(float64(x)) }) {
			g.Errorf("got %v", got)
		}
	})
}

func TestBlocksAreScrambled(t *testing.T) {
	onGPU(t, func(g gpu) {
		f := kernel(`extern "C" __global__ void k(int* n, int* order) {
			order[atomicAdd(n, 1)] = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
		}`)
		const blocks = 10 * 6 * 7
		order := upload(g, make([]int32, blocks)...)
		g.ok(f.Launch(g.stream, driver.Config{Grid: [3]int{10, 6, 7}, Overlap: true}, args(upload[int32](g, 0), order)))
		got := download[int32](g, order, blocks)
		if slices.IsSorted(got) {
			g.Error("the blocks ran in order")
		}
		slices.Sort(got)
		if got[blocks-1] != blocks-1 || len(slices.Compact(got)) != blocks {
			g.Errorf("not every block ran once: %v", got)
		}
	})
}

func TestSignaturesAndLimits(t *testing.T) {
	onGPU(t, func(g gpu) {
		bin := must(nvrtc.Compile(nvrtc.Source{SM: 90, Options: []string{"-DTHREADS=64", "--use_fast_math"},
			Kernels: []string{"n::set<int, 7>", "k"}, Code: `
			struct Table { long long x[40]; };
			extern "C" {
			__global__ __launch_bounds__(THREADS) void k(char c, Table t, long long* out) { *out = t.x[c]; }
			__global__ void none() {}
			}
			namespace n { template <class T, int V> __global__ void __launch_bounds__(V * 32) set(T* p) { *p = V; } }
			__global__ void mangled() {}`}))
		m := must(driver.LoadModule(bin.Cubin))
		f, out := must(m.Function("k")), upload[int64](g, 0)
		if sizes := must(f.ParamSizes()); !slices.Equal(sizes, []int{1, 320, 8}) || must(f.MaxThreads()) != 64 {
			g.Errorf("parameters of %v bytes and %d threads", sizes, must(f.MaxThreads()))
		}
		a, table := args(39), make([]byte, 320)
		table[39*8] = 42
		a.Bytes(table)
		a.Pointer(out)
		g.ok(f.Launch(g.stream, driver.Config{}, a), launch(must(m.Function("none")), g.stream, 1, 1))
		expect[int64](g, "a struct by value", out, 42)
		g.ok(launch(must(m.Function(bin.Symbols[0])), g.stream, 1, 1, out))
		expect[int64](g, "a template", out, 7)

		if n := must(must(m.Function(bin.Symbols[0])).MaxThreads()); n != 7*32 || bin.Symbols[1] != "k" {
			g.Errorf("the symbols are %q, the first for %d threads", bin.Symbols, n)
		}

		g.refused("a C++ name", errOf(m.Function("mangled")), driver.ErrNotFound)
		g.refused("past the launch bounds", f.Launch(g.stream, driver.Config{Block: [3]int{65}}, a),
			driver.ErrInvalidValue)
		g.refused("a tall grid", f.Launch(g.stream, driver.Config{Grid: [3]int{1, 65536}}, a), driver.ErrInvalidValue)
		large := driver.Config{Shared: 100 << 10}
		g.refused("much shared memory", f.Launch(g.stream, large, a), driver.ErrInvalidValue)
		g.ok(f.AllowShared(large.Shared), f.Launch(g.stream, large, a), m.Unload())
		g.refused("an unloaded kernel", f.Launch(g.stream, driver.Config{}, a), 400)
		g.refused("PTX", errOf(driver.LoadModule([]byte(".version 8.0"))), 218)
	})
}

func TestCompileErrors(t *testing.T) {
	onGPU(t, func(g gpu) {
		for want, src := range map[string]nvrtc.Source{
			"bad.cu(2): error: 'nope'": {Name: "bad.cu", SM: 90,
				Code: "extern \"C\" __global__ void k() {\n nope(); }"},
			"f is not a __global__":   {SM: 90, Code: "__device__ void f() {}", Kernels: []string{"f"}},
			"has no target sm_52":     {SM: 52},
			"unrecognized option --x": {SM: 90, Options: []string{"--x"}},
			"cuda_bf16.h":             {SM: 90, Code: "#include <cuda_bf16.h>"},
		} {
			err, ok := errors.AsType[*nvrtc.CompileError](errOf(nvrtc.Compile(src)))
			if !ok || !strings.Contains(err.Log, want) {
				g.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestFaults(t *testing.T) {
	for name, c := range map[string]struct {
		body string
		want driver.Status
	}{
		"past the end":    {"p[threadIdx.x + 1] = 0;", 700},
		"before":          {"p[0] = p[zero - 1];", 700},
		"null":            {"__syncthreads(); *(int*)(size_t)zero = 1;", 700},
		"shared":          {"__shared__ int s[63]; s[threadIdx.x] = 1; *p = s[zero];", 700},
		"dynamic shared":  {"extern __shared__ int s[]; s[threadIdx.x] = 1;", 700},
		"misaligned read": {"float4 v = *(float4*)(p + 2); *p = v.x;", 716},
		"misaligned":      {"*(uint2*)(p + 1) = make_uint2(1, 2);", 716},
		"division":        {"*p = 1 / zero;", 719},
		"deadlock":        {"if (threadIdx.x & 1) __syncthreads(); else __syncwarp();", 719},
		"assertion":       {"assert(zero);", 710},
	} {
		t.Run(name, func(t *testing.T) {
			onGPU(t, func(g gpu) {
				f := kernel(`extern "C" __global__ void k(float* p, int zero) {` + c.body + `}`)
				g.ok(launch(f, g.stream, 3, 64, must(driver.Alloc(64*4)), 0))
				g.refused("the wait", g.stream.Synchronize(), c.want)
				g.refused("a later call", errOf(driver.Alloc(4)), c.want)
			})
		})
	}
}
