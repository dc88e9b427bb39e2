// The arithmetic of a matrix product.

#include "product.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "../driver/floats.h"

namespace sim {
namespace {

// visit calls f with each stored element of one matrix of the batch, and its place in the packed, perhaps transposed,
// matrix.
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
        for (int64_t i = 0; i < m; i++)
          d[j * m + i] += x[i] * y0 + x[m + i] * y1 + x[2 * m + i] * y2 + x[3 * m + i] * y3;
      }
      for (; l < stop; l++) {
        for (int64_t i = 0; i < m; i++) d[j * m + i] += a[l * m + i] * b[j * k + l];
      }
    }
  }
}

template <class T> void multiply(const Product& p, int batch, T alpha, T beta) {
  int64_t m = p.d.rows, n = p.d.cols, k = p.trans_a ? p.a.rows : p.a.cols;
  std::vector<T> c = beta != 0 ? load<T>(p.c, batch) : std::vector<T>(m * n);
  store(p.d, batch, std::vector<T>(m * n, NAN));  // A result that overlaps a factor must not come out right.
  std::vector<T> a = load<T>(p.a, batch, p.trans_a), b = load<T>(p.b, batch, p.trans_b), d(m * n);
  if (p.compute == kComputeTF32) {
    for (T& x : a) x = to_tf32(x);
    for (T& x : b) x = to_tf32(x);
  }
  for (int part = p.parts; part--;)
    accumulate(d.data(), a.data(), b.data(), m, n, k, k * part / p.parts, k * (part + 1) / p.parts);
  for (size_t i = 0; i < d.size(); i++) d[i] = alpha * d[i] + beta * c[i];
  if (p.epilogue == kBias) {
    std::vector<T> bias = load<T>(p.bias, batch);
    for (size_t i = 0; i < d.size(); i++) d[i] += bias[i % bias.size()];
  }
  store(p.d, batch, d);
}

template <class T> void run_as(const Product& p) {
  auto reaches = [&](uintptr_t address, size_t n, const char* what) { return reachable(*p.device, address, n, what); };
  T alpha = p.alpha, beta = p.beta;
  if (p.alpha_address) {
    if (!reaches(p.alpha_address, sizeof(T), "a product's alpha") ||
        !reaches(p.beta_address, sizeof(T), "a product's beta"))
      return;
    alpha = *reinterpret_cast<T*>(p.alpha_address);
    beta = *reinterpret_cast<T*>(p.beta_address);
  }
  if (!reaches(p.workspace, p.workspace_given, "a product's workspace")) return;
  if (p.workspace_used) std::memset(reinterpret_cast<void*>(p.workspace), 0xff, p.workspace_used);
  for (int batch = p.d.batch; batch--;) {
    auto holds = [&](const Matrix& m, const char* what) {
      return !m.address || reaches(m.start(batch), m.bytes(), what);
    };
    if (!holds(p.a, "a product's A") || !holds(p.b, "a product's B") || (beta != 0 && !holds(p.c, "a product's C")) ||
        !holds(p.d, "a product's D") || !holds(p.bias, "a product's bias")) {
      return;
    }
    multiply(p, batch, alpha, beta);
  }
}

}  // namespace

void run_product(const Product& p) { p.compute == kCompute64F ? run_as<double>(p) : run_as<float>(p); }

}  // namespace sim
