// cuRAND's generators. They are seeded and repeatable, but their numbers are not the real library's.

#include <cmath>
#include <limits>

#include "../driver/core.h"

namespace sim {
namespace {

constexpr int kRandNotInitialized = -101, kRandOddLength = -105, kRandLaunchFailure = 201, kRandInitFailed = 203;

struct Generator : Owned {
  Handle stream = 0;
  std::shared_ptr<uint64_t> counter = std::make_shared<uint64_t>();  // It moves as fills run, so each replay differs.
};

Table<Generator>& generators = *new Table<Generator>;

Generator& generator_of(Handle handle) { return *generators.get(handle, kRandNotInitialized); }

// uniform returns a number in (0, 1].
template <class T> T uniform(uint64_t& counter) {
  constexpr int kBits = std::numeric_limits<T>::digits;
  return T((mix(counter++) >> (64 - kBits)) + 1) / T(uint64_t(1) << kBits);
}

template <class T, class Draw>
int fill(Handle handle, T* out, size_t n, size_t multiple, Draw draw, const char* call = __builtin_FUNCTION()) {
  return serve_library(kRandLaunchFailure, [&] {
    Generator& g = generator_of(handle);
    g.require_current();
    require(n % multiple == 0, kRandOddLength, "the length is odd");
    enqueue(g.stream, [=, device = g.device, counter = g.counter] {
      if (!reachable(*device, uintptr_t(out), n * sizeof(T), "a random fill")) return;
      for (size_t i = 0; i < n; i++) out[i] = draw(*counter);
    });
  }, call);
}

auto normal(double mean, double deviation) {
  return [=](uint64_t& counter) {
    double radius = std::sqrt(-2 * std::log(uniform<double>(counter)));
    return mean + deviation * radius * std::cos(2 * M_PI * uniform<double>(counter));
  };
}

}  // namespace

extern "C" {

int curandGetVersion(int* version) {
  *version = 10400;
  return 0;
}

int curandCreateGenerator(Handle* generator, int) {
  return serve_library(kRandInitFailed, [&] { *generator = generators.add(std::make_shared<Generator>()); });
}

int curandDestroyGenerator(Handle generator) {
  return serve_library(kRandLaunchFailure,
                       [&] { require(generators.erase(generator), kRandNotInitialized, "no such generator"); });
}

int curandSetStream(Handle generator, Handle stream) {
  return serve_library(kRandLaunchFailure, [&] { generator_of(generator).stream = stream; });
}

int curandSetPseudoRandomGeneratorSeed(Handle generator, uint64_t seed) {
  return serve_library(kRandLaunchFailure,
                       [&] { generator_of(generator).counter = std::make_shared<uint64_t>(mix(seed)); });
}

int curandGenerateUniform(Handle g, float* out, size_t n) { return fill(g, out, n, 1, uniform<float>); }
int curandGenerateUniformDouble(Handle g, double* out, size_t n) { return fill(g, out, n, 1, uniform<double>); }
int curandGenerateNormal(Handle g, float* out, size_t n, float mean, float deviation) {
  return fill(g, out, n, 2, normal(mean, deviation));
}
int curandGenerateNormalDouble(Handle g, double* out, size_t n, double mean, double deviation) {
  return fill(g, out, n, 2, normal(mean, deviation));
}

}  // extern "C"
}  // namespace sim
