// What the parts of the simulated cuDNN share.
#pragma once

#include "../driver/core.h"

namespace sim {

// Values of cudnnStatus_t, negated.
constexpr int kDnnNotInitialized = -1001, kDnnBadParam = -2000, kDnnNotSupported = -3000, kDnnExecutionFailed = -5000;

// last_error is what cudnnGetLastErrorString returns.
inline thread_local const char* last_error = "";

// serve_dnn is serve_library, and keeps the reason for a refusal.
template <class Body> int serve_dnn(int failed, Body body, const char* call = __builtin_FUNCTION()) {
  auto noting = [&] {
    try {
      body();
    } catch (Refusal refusal) {
      last_error = refusal.why;
      throw;
    }
  };
  return serve_library(-failed, noting, call);
}

// fails_at reports whether KILN_SIM_DNN_FAILS names a stage.
inline bool fails_at(const std::string& stage) {
  const char* named = std::getenv("KILN_SIM_DNN_FAILS");
  return named && named == stage;
}

struct Session : Owned {
  Handle stream = 0;
};

inline Table<Session>& sessions = *new Table<Session>;

enum DataType { kFloat = 0, kDouble = 1, kHalf = 2, kBFloat16 = 9 };
enum Pass { kForward, kBackwardData, kBackwardWeights };

// A Tensor has five axes: the outer one, the channels, and three in space, of which the first may be made up.
struct Tensor {
  int64_t id = 0, alignment = 1;
  int type = kFloat;
  int64_t dims[5] = {1, 1, 1, 1, 1}, strides[5] = {};
  uintptr_t address = 0;

  size_t element_bytes() const { return type == kDouble ? 8 : type == kFloat ? 4 : 2; }
  size_t elements() const { return dims[0] * dims[1] * dims[2] * dims[3] * dims[4]; }
  size_t bytes() const {
    size_t last = 0;
    for (int i = 0; i < 5; i++) last += (dims[i] - 1) * strides[i];
    return (last + 1) * element_bytes();
  }
};

// A Convolution is a graph that can be run.
struct Convolution {
  Pass pass;
  Tensor x, w, y;
  int64_t pad[3] = {}, stride[3] = {1, 1, 1}, dilation[3] = {1, 1, 1};

  // These come from the engine and from the call.
  bool tf32 = false;
  const Device* device = nullptr;
  uintptr_t workspace = 0;
  size_t workspace_bytes = 0;
};

void run_convolution(const Convolution& c);

}  // namespace sim
