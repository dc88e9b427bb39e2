// cuBLASLt's interface: descriptors, their checks, and the choice of algorithms.

#include <algorithm>
#include <cstring>

#include "product.h"

namespace sim {

// An Algorithm fills a cublasLtMatmulAlgo_t.
struct Algorithm {
  uint64_t mark, parts, workspace;
  uint32_t align[5];  // What it assumes of A, B, C, D and the bias.
  uint32_t unused[5];
};
static_assert(sizeof(Algorithm) == 64);

struct HeuristicResult {
  Algorithm algorithm;
  size_t workspace;
  int state, unused[5];
};

namespace {

// Values of cublasStatus_t, negated.
constexpr int kLtNotInitialized = -1, kLtInvalidValue = -7, kLtNotSupported = -15;
constexpr int kLtExecutionFailed = 13;

constexpr uint64_t kMark = 0x6d6973206e6c696b;
constexpr uint32_t kWidestAccess = 16;
constexpr size_t kWorkspaceBytes = 256 << 10;

struct Description {
  int32_t compute, device_scalars = 0, trans_a = 0, trans_b = 0, epilogue = kPlain;
  uintptr_t bias = 0;
};

struct Preference {
  uint64_t max_workspace = 0;
  uint32_t reduction_mask = 7, align[4] = {256, 256, 256, 256};
};

Table<Owned>& handles = *new Table<Owned>;
Table<Description>& descriptions = *new Table<Description>;
Table<Matrix>& layouts = *new Table<Matrix>;
Table<Preference>& preferences = *new Table<Preference>;

template <class Body>
int serve_lt(Body body, const char* call = __builtin_FUNCTION()) {
  return serve_library(kLtExecutionFailed, body, call);
}

template <class T> void set(T& field, const void* value, size_t size) {
  require(value && size == sizeof field, kLtInvalidValue, "the attribute has another size");
  std::memcpy(&field, value, size);
}

template <class T>
void destroy(Table<T>& table, Handle handle) {
  require(table.erase(handle), kLtInvalidValue, "no such descriptor");
}

uint32_t alignment(uintptr_t x) { return (x | kWidestAccess) & -(x | kWidestAccess); }

void check_types(const Product& p) {
  int in = p.a.type, out = p.d.type;
  bool ok = in == kF64   ? out == kF64 && p.compute == kCompute64F
            : in == kF32 ? out == kF32 && p.compute != kCompute64F
                         : (out == in || out == kF32) && p.compute == kCompute32F;
  require(ok && p.b.type == in && p.c.type == out, kLtNotSupported, "no kernel has this mix of types");
}

// describe checks that the descriptors fit together.
Product describe(Handle handle, const Description& desc, Handle a, Handle b, Handle c, Handle d) {
  handles.get(handle, kLtNotInitialized)->require_current();
  Product p = {};
  p.device = &current();
  p.compute = desc.compute;
  p.epilogue = desc.epilogue;
  p.trans_a = desc.trans_a;
  p.trans_b = desc.trans_b;
  p.a = *layouts.get(a, kLtInvalidValue);
  p.b = *layouts.get(b, kLtInvalidValue);
  p.c = *layouts.get(c, kLtInvalidValue);
  p.d = *layouts.get(d, kLtInvalidValue);
  for (const Matrix* x : {&p.a, &p.b, &p.c, &p.d}) {
    require(x->rows > 0 && x->cols > 0 && x->ld >= x->rows, kLtInvalidValue,
            "a leading dimension is less than the rows");
    require(x->batch == p.d.batch && x->batch > 0, kLtInvalidValue, "the batch counts differ");
  }
  int64_t m = p.d.rows, n = p.d.cols;
  auto [a_rows, a_cols] = p.trans_a ? std::pair(p.a.cols, p.a.rows) : std::pair(p.a.rows, p.a.cols);
  auto [b_rows, b_cols] = p.trans_b ? std::pair(p.b.cols, p.b.rows) : std::pair(p.b.rows, p.b.cols);
  require(a_rows == m && b_cols == n && a_cols == b_rows && p.c.rows == m && p.c.cols == n, kLtInvalidValue,
          "the shapes do not fit");
  check_types(p);
  require(p.epilogue == kPlain || p.epilogue == kBias, kLtNotSupported, "the epilogue is not simulated");
  p.bias = {p.d.type, m, 1, 0, 0, p.d.batch, desc.bias};
  return p;
}

void check_pointers(const Product& p, const Algorithm& algorithm) {
  require(p.a.address && p.b.address && p.c.address && p.d.address, kLtInvalidValue, "a matrix is null");
  require((p.epilogue == kBias) == bool(p.bias.address), kLtInvalidValue, "the bias is missing or unused");
  require(p.c.address != p.d.address || (p.c.ld == p.d.ld && (p.d.batch == 1 || p.c.stride == p.d.stride)),
          kLtInvalidValue, "C is D but has another layout");
  const uint32_t* assumed = algorithm.align;
  for (const Matrix* x : {&p.a, &p.b, &p.c, &p.d, &p.bias}) {
    uint32_t actual = alignment(x->start(0) | (x->address && x->batch > 1 ? x->start(1) : 0));
    require(actual >= std::max<size_t>(*assumed++, size_of(x->type)), kLtNotSupported,
            "an operand is less aligned than was declared");
  }
}

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return built_for_cuda(&kWidestAccess) / 1000 * 10000 + KILN_SIM_VERSION % 10000; }

const char* cublasLtGetStatusName(int status) {
  switch (status) {
    case 0: return "CUBLAS_STATUS_SUCCESS";
    case -kLtNotInitialized: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case -kLtInvalidValue: return "CUBLAS_STATUS_INVALID_VALUE";
    case kLtExecutionFailed: return "CUBLAS_STATUS_EXECUTION_FAILED";
    case -kLtNotSupported: return "CUBLAS_STATUS_NOT_SUPPORTED";
  }
  return nullptr;
}

int cublasLtCreate(Handle* handle) {
  return serve_library(-kLtNotInitialized, [&] {
    forbid_in_capture();
    *handle = handles.add(std::make_shared<Owned>());
  });
}

int cublasLtDestroy(Handle handle) {
  return serve_lt([&] {
    synchronize_device(*handles.get(handle, kLtNotInitialized)->device);
    handles.erase(handle);
  });
}

int cublasLtMatmulDescCreate(Handle* desc, int compute, int scale) {
  return serve_lt([&] {
    require(compute == kCompute32F || compute == kCompute64F || compute == kComputeTF32, kLtNotSupported,
            "the compute type is not simulated");
    require(scale == (compute == kCompute64F ? kF64 : kF32), kLtInvalidValue,
            "the scale type does not fit the compute type");
    *desc = descriptions.add(std::make_shared<Description>(Description{compute}));
  });
}

int cublasLtMatmulDescDestroy(Handle desc) {
  return serve_lt([&] { destroy(descriptions, desc); });
}

int cublasLtMatmulDescSetAttribute(Handle desc, int attribute, const void* value, size_t size) {
  return serve_lt([&] {
    Description& d = *descriptions.get(desc, kLtInvalidValue);
    switch (attribute) {
      case 2: return set(d.device_scalars, value, size);
      case 3: return set(d.trans_a, value, size);
      case 4: return set(d.trans_b, value, size);
      case 7: return set(d.epilogue, value, size);
      case 8: return set(d.bias, value, size);
    }
    throw Refusal{kLtInvalidValue, "the attribute is not simulated"};
  });
}

int cublasLtMatrixLayoutCreate(Handle* layout, int type, int64_t rows, int64_t cols, int64_t ld) {
  return serve_lt([&] {
    require(type == kF32 || type == kF64 || type == kF16 || type == kBF16, kLtNotSupported,
            "the type is not simulated");
    *layout = layouts.add(std::make_shared<Matrix>(Matrix{type, rows, cols, ld}));
  });
}

int cublasLtMatrixLayoutDestroy(Handle layout) {
  return serve_lt([&] { destroy(layouts, layout); });
}

int cublasLtMatrixLayoutSetAttribute(Handle layout, int attribute, const void* value, size_t size) {
  return serve_lt([&] {
    Matrix& m = *layouts.get(layout, kLtInvalidValue);
    switch (attribute) {
      case 5: return set(m.batch, value, size);
      case 6: return set(m.stride, value, size);
    }
    throw Refusal{kLtInvalidValue, "the attribute is not simulated"};
  });
}

int cublasLtMatmulPreferenceCreate(Handle* preference) {
  return serve_lt([&] { *preference = preferences.add(std::make_shared<Preference>()); });
}

int cublasLtMatmulPreferenceDestroy(Handle preference) {
  return serve_lt([&] { destroy(preferences, preference); });
}

int cublasLtMatmulPreferenceSetAttribute(Handle preference, int attribute, const void* value, size_t size) {
  return serve_lt([&] {
    Preference& p = *preferences.get(preference, kLtInvalidValue);
    switch (attribute) {
      case 1: return set(p.max_workspace, value, size);
      case 3: return set(p.reduction_mask, value, size);
      case 5: case 6: case 7: case 8: return set(p.align[attribute - 5], value, size);
    }
    throw Refusal{kLtInvalidValue, "the attribute is not simulated"};
  });
}

// The algorithms round differently, and the first needs a workspace if it may have one.
int cublasLtMatmulAlgoGetHeuristic(Handle handle, Handle desc, Handle a, Handle b, Handle c, Handle d,
                                   Handle preference, int wanted, HeuristicResult* results, int* count) {
  return serve_lt([&] {
    *count = 0;
    require(wanted > 0, kLtInvalidValue, "no result is wanted");
    Product p = describe(handle, *descriptions.get(desc, kLtInvalidValue), a, b, c, d);
    const Preference& pref = *preferences.get(preference, kLtInvalidValue);
    require(p.d.batch <= setting("KILN_SIM_BLAS_MAX_BATCH", INT32_MAX), kLtNotSupported, "the batch is too large");
    for (uint64_t parts : {3, 1, 2}) {
      size_t workspace = parts == 3 ? std::min(pref.max_workspace, kWorkspaceBytes) : 0;
      if (*count == wanted || (parts == 3 && !workspace)) continue;
      Algorithm algorithm = {kMark, parts, workspace, {}, {}};
      std::transform(pref.align, pref.align + 4, algorithm.align, alignment);
      algorithm.align[4] = alignment(p.bias.address);
      results[(*count)++] = {algorithm, workspace, 0, {}};
    }
  });
}

int cublasLtMatmul(Handle handle, Handle desc, const void* alpha, uintptr_t a, Handle a_layout, uintptr_t b,
                   Handle b_layout, const void* beta, uintptr_t c, Handle c_layout, uintptr_t d, Handle d_layout,
                   const Algorithm* algorithm, uintptr_t workspace, size_t workspace_size, Handle stream) {
  return serve_lt([&] {
    const Description& description = *descriptions.get(desc, kLtInvalidValue);
    Product p = describe(handle, description, a_layout, b_layout, c_layout, d_layout);
    p.a.address = a, p.b.address = b, p.c.address = c, p.d.address = d;
    require(algorithm && algorithm->mark == kMark && algorithm->parts - 1 < 3, kLtNotSupported, "no such algorithm");
    check_pointers(p, *algorithm);
    require(workspace_size >= algorithm->workspace, kLtInvalidValue, "the workspace is too small");
    require(workspace % 256 == 0 && (workspace || !workspace_size), kLtInvalidValue,
            "the workspace is null or not aligned to 256");
    require(alpha && beta, kLtInvalidValue, "alpha or beta is null");
    auto scalar = [&](const void* x) {
      return p.compute == kCompute64F ? *static_cast<const double*>(x) : *static_cast<const float*>(x);
    };
    if (description.device_scalars) {
      p.alpha_address = uintptr_t(alpha), p.beta_address = uintptr_t(beta);
    } else {
      p.alpha = scalar(alpha), p.beta = scalar(beta);
    }
    p.parts = algorithm->parts;
    p.workspace = workspace, p.workspace_given = workspace_size, p.workspace_used = algorithm->workspace;
    enqueue(stream, [p] { run_product(p); });
  });
}

}  // extern "C"
}  // namespace sim
