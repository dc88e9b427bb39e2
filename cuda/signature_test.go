package cuda

import (
	"fmt"
	"strings"
	"testing"
)

// summary prints parameters as i32, u8, f64, *f32, and ? for what is unknown.
func summary(params []param) string {
	if params == nil {
		return "none"
	}
	name := func(s scalar, unsigned bool) string {
		letter := map[class]string{unknown: "?", integer: "i", floating: "f"}[s.class]
		if unsigned && s.class == integer {
			letter = "u"
		}
		if s.size == 0 {
			return letter
		}
		return fmt.Sprint(letter, 8*s.size)
	}
	var names []string
	for _, p := range params {
		if p.class == pointer {
			names = append(names, "*"+name(p.elem, false))
		} else {
			names = append(names, name(p.scalar, p.unsigned))
		}
	}
	return strings.Join(names, " ")
}

func TestParseC(t *testing.T) {
	for _, c := range []struct{ source, want string }{
		{"__global__ void k() {}", ""},
		{"__global__ void k(void) {}", ""},
		{"__global__ void k(int a, unsigned b, long long int c, unsigned short int d, size_t e, " +
			"uint8_t f, double g) {}",
			"i32 u32 i64 u16 u64 u8 f64"},
		{"__global__ void k(const float *__restrict__ x, half* h, float4* v, void* p, float** table, int a[]) {}",
			"*f32 *? *? *? *i64 *i32"},
		{"// __global__ void k(int) {}\n__global__ void k(float a /* , int b */,\n Pair p) {}", "f32 ?"},
		{"__global__ void k(int);\n__global__ void kk(int a) {}\n" +
			"__global__ __launch_bounds__(64, 2) void k(float a) {}",
			"f32"},
		{"template <class T> __global__ void k(T* x, T a, int n = 2 * 3) {}", "*? ? i32"},
		{"__global__ void k(int a) {}\n__global__ void k(float a) {}", "none"},
		{"__global__ void k(Array<int, 3> a) {}", "none"},
		{"__global__ void k(PARAMS(1, 2)) {}", "none"},
		{"KERNEL(k, int a) {}", "none"},
	} {
		if got := summary(parseC("k", c.source)); got != c.want {
			t.Errorf("%s\ngot %q, want %q", c.source, got, c.want)
		}
	}
}

func TestParsePTX(t *testing.T) {
	const ptx = `.visible .entry k(
		.param .u64 .ptr .align 1 k_param_0, .param .u32 k_param_1, .param .f32 k_param_2,
		.param .b32 k_param_3, .param .align 8 .b8 k_param_4[16]
	)
	.maxntid 64, 1, 1
	{`
	if got, want := summary(parsePTX("k", ptx)), "?64 i32 f32 ?32 ?"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheDriversSizesWin(t *testing.T) {
	declared := parseC("k", "__global__ void k(float a, int b, Real c) {}")
	for want, sizes := range map[string][]int{"f32 ?64 ?32": {4, 8, 4}, "?32": {4}, "": nil} {
		if got := summary(withSizes(declared, sizes)); got != want {
			t.Errorf("with the sizes %v: got %q, want %q", sizes, got, want)
		}
	}
}

// An older driver reports no sizes.
func TestArgumentsWithoutSizes(t *testing.T) {
	declared := parseC("k", "__global__ void k(float a, Index b) {}")
	for _, tc := range []struct {
		params []param
		args   []any
		want   string
	}{
		{declared, []any{1.0, int32(2)}, "<nil>"},
		{declared, []any{1.0, 2}, "sized integer"},
		{declared, []any{1, int32(2)}, "does not suit"},
		{nil, []any{float32(1), uintptr(0), []byte{1}}, "<nil>"},
		{nil, []any{2}, "sized integer"},
	} {
		if got := fmt.Sprint(new(call).bind(nil, tc.params, tc.args)); !strings.Contains(got, tc.want) {
			t.Errorf("%v: got %s, want %s", tc.args, got, tc.want)
		}
	}
}
