// What a compiled kernel and the simulated driver know of each other.
// Kernels include this too, so it uses no standard header.
#pragma once

namespace kiln_sim {

// A Kernel describes one extern "C" __global__ function.
struct Kernel {
  const char* name;
  void (*run)(void** params);   // Runs one thread.
  const unsigned short* shape;  // The size and the alignment of each parameter, then zero.
};

// An Image is all that a compiled program exports, as the symbol kiln_sim_image.
struct Image {
  int version;            // The minor version of the simulated NVRTC that made it.
  int arch;               // 90 for sm_90.
  bool cooperative;       // Whether threads wait for each other.
  const Kernel* kernels;  // Ends with a null name.
};

// What a lane gets from a meeting of its warp.
struct WarpResult {
  unsigned long long value;  // The source lane's; all ones if that lane did not take part.
  unsigned ballot;           // The lanes that brought a value other than zero.
};

constexpr unsigned long kMaxSharedBytes = 227 << 10;

}  // namespace kiln_sim

extern "C" {
#pragma GCC visibility push(default)
// While this is not zero, a kernel does nothing but set it to the threads that its __launch_bounds__ allow.
extern int kiln_sim_probe;
kiln_sim::WarpResult kiln_sim_meet_warp(unsigned mask, unsigned long long value, int source_lane);
int kiln_sim_meet_block(int vote);  // Returns the number of votes.
[[noreturn]] void kiln_sim_trap(int status, const char* why);
#pragma GCC visibility pop
}
