// The arithmetic of a matrix product.

#include "product.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace sim {
namespace {

// shorten rounds x to nearest even, leaving its lowest bits zero.
float shorten(float x, int bits) {
  if (x != x) return NAN;
  uint32_t u = std::bit_cast<uint32_t>(x);
  return std::bit_cast<float>((u + (1u << (bits - 1)) - 1 + (u >> bits & 1)) >> bits << bits);
}

struct BFloat16 {
  uint16_t bits;

  explicit BFloat16(float x) : bits(std::bit_cast<uint32_t>(shorten(x, 16)) >> 16) {}
  operator float() const { return std::bit_cast<float>(uint32_t(bits) << 16); }
};

struct Float16 {
  uint16_t bits;

  explicit Float16(float x) {
    float size = std::fabs(x);
    if (size < 0x1p-14f) {
      bits = std::nearbyint(size * 0x1p24f);
    } else {
      bits = x != x ? 0x7e00 : std::min(std::bit_cast<uint32_t>(shorten(size, 13) * 0x1p-112f) >> 13, 0x7c00u);
    }
    bits |= std::signbit(x) << 15;
  }
  operator float() const {
    uint32_t size = bits & 0x7fff;
    float x = size > 0x7c00 ? NAN : size == 0x7c00 ? INFINITY : std::bit_cast<float>(size << 13) * 0x1p112f;
    return bits >> 15 ? -x : x;
  }
};

// visit calls f with each stored element of one matrix of the batch, and its place in the packed, perhaps transposed, matrix.
template <class F> void visit(const Matrix& m, int batch, bool transposed, F f) {
  auto walk = [&](auto* elements) {
    for (int64_t j = 0; j < m.cols; j++) {
      for (int64_t i = 0; i < m.rows; i++) f(elements[j * m.ld + i], transposed ? i * m.cols + j : j * m.rows + i);
    }
  };
  switch (uintptr_t start = m.start(batch); m.type) {
    case kF32: return walk(reinterpret_cast<float*>(start));
    case kF64: return walk(reinterpret_cast<double*>(start));
    case kF16: return walk(reinterpret_cast<Float16*>(start));
    case kBF16: return walk(reinterpret_cast<BFloat16*>(start));
  }
}

template <class T> std::vector<T> load(const Matrix& m, int batch, bool transposed = false) {
  std::vector<T> packed(m.rows * m.cols);
  visit(m, batch, transposed, [&](const auto& element, int64_t at) { packed[at] = element; });
  return packed;
}

template <class T> void store(const Matrix& m, int batch, const std::vector<T>& packed) {
  visit(m, batch, false, [&]<class E>(E& element, int64_t at) { element = E(packed[at]); });
}

// accumulate adds to the m x n matrix d the products of a's columns and b's rows from first to end.
template <class T> __attribute__((target_clones("avx2", "default"), optimize("O3")))
void accumulate(T* __restrict d, const T* a, const T* b, int64_t m, int64_t n, int64_t k, int64_t first, int64_t end) {
  constexpr int64_t kPanel = 64;  // Columns of a that stay in the cache.
  for (int64_t panel = first; panel < end; panel += kPanel) {
    for (int64_t j = 0; j < n; j++) {
      int64_t l = panel, stop = std::min(panel + kPanel, end);
      for (; l + 4 <= stop; l += 4) {
        const T *x = a + l * m, y0 = b[j * k + l], y1 = b[j * k + l + 1], y2 = b[j * k + l + 2], y3 = b[j * k + l + 3];
        for (int64_t i = 0; i < m; i++) d[j * m + i] += x[i] * y0 + x[m + i] * y1 + x[2 * m + i] * y2 + x[3 * m + i] * y3;
      }
      for (; l < stop; l++) {
        for (int64_t i = 0; i < m; i++) d[j * m + i] += a[l * m + i] * b[j * k + l];
      }
    }
  }
}

constexpr double kGeluScale = 0.7978845608028654, kGeluCubic = 0.044715;

double gelu_tanh(double x) { return std::tanh(kGeluScale * (x + kGeluCubic * x * x * x)); }

double gelu_slope(double x) {
  double t = gelu_tanh(x);
  return (1 + t + x * (1 - t * t) * kGeluScale * (1 + 3 * kGeluCubic * x * x)) / 2;
}

template <class T> void apply_epilogue(const Product& p, int batch, std::vector<T>& d) {
  if (p.epilogue & kBias) {
    std::vector<T> bias = load<T>(p.bias, batch);
    for (size_t i = 0; i < d.size(); i++) d[i] += bias[i % bias.size()];
  }
  if (p.epilogue & kGradient) {
    std::vector<T> input = load<T>(p.aux, batch);
    for (size_t i = 0; i < d.size(); i++) d[i] *= gelu_slope(input[i]);
  } else if (p.epilogue & kAux) {
    store(p.aux, batch, d);
  }
  if (p.epilogue & kRelu) {
    for (T& x : d) x = x > 0 ? x : 0;
  }
  if (p.epilogue & kGelu) {
    for (T& x : d) x *= (1 + gelu_tanh(x)) / 2;
  }
}

template <class T> void multiply(const Product& p, int batch, T alpha, T beta) {
  int64_t m = p.d.rows, n = p.d.cols, k = p.trans_a ? p.a.rows : p.a.cols;
  std::vector<T> c = beta != 0 ? load<T>(p.c, batch) : std::vector<T>(m * n);
  store(p.d, batch, std::vector<T>(m * n, NAN));  // A result that overlaps a factor must not come out right.
  std::vector<T> a = load<T>(p.a, batch, p.trans_a), b = load<T>(p.b, batch, p.trans_b), d(m * n);
  if (p.epilogue & (kBiasGradA | kBiasGradB)) {
    std::vector<T> sums(p.bias.rows);
    bool of_a = p.epilogue & kBiasGradA;
    for (size_t i = 0; i < (of_a ? a : b).size(); i++) of_a ? sums[i % m] += a[i] : sums[i / k] += b[i];
    store(p.bias, batch, sums);
  }
  if (p.compute == kComputeTF32) {
    for (T& x : a) x = shorten(x, 13);
    for (T& x : b) x = shorten(x, 13);
  }
  for (int part = p.parts; part--;) accumulate(d.data(), a.data(), b.data(), m, n, k, k * part / p.parts, k * (part + 1) / p.parts);
  for (size_t i = 0; i < d.size(); i++) d[i] = alpha * d[i] + beta * c[i];
  apply_epilogue(p, batch, d);
  store(p.d, batch, d);
}

template <class T> void run_as(const Product& p) {
  auto reaches = [&](uintptr_t address, size_t n, const char* what) { return reachable(*p.device, address, n, what); };
  T alpha = p.alpha, beta = p.beta;
  if (p.alpha_address) {
    if (!reaches(p.alpha_address, sizeof(T), "a product's alpha") || !reaches(p.beta_address, sizeof(T), "a product's beta")) return;
    alpha = *reinterpret_cast<T*>(p.alpha_address);
    beta = *reinterpret_cast<T*>(p.beta_address);
  }
  if (!reaches(p.workspace, p.workspace_given, "a product's workspace")) return;
  if (p.workspace_used) std::memset(reinterpret_cast<void*>(p.workspace), 0xff, p.workspace_used);
  for (int batch = p.d.batch; batch--;) {
    auto holds = [&](const Matrix& m, const char* what) { return !m.address || reaches(m.start(batch), m.bytes(), what); };
    if (!holds(p.a, "a product's A") || !holds(p.b, "a product's B") || (beta != 0 && !holds(p.c, "a product's C")) ||
        !holds(p.d, "a product's D") || !holds(p.bias, "a product's bias") || !holds(p.aux, "a product's aux")) {
      return;
    }
    multiply(p, batch, alpha, beta);
  }
}

}  // namespace

void run_product(const Product& p) { p.compute == kCompute64F ? run_as<double>(p) : run_as<float>(p); }

}  // namespace sim
