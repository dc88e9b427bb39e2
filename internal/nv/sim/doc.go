// Package sim is a test double of NVIDIA's libraries: the driver, NVRTC, cuBLASLt, cuRAND, NVML and cuDNN's
// convolutions. With it the device layer and the GPU back end run, slowly, on an x86-64 Linux machine that has
// g++ and no GPU. It has the functions that the bindings in internal/nv use, and no others. Its cuDNN has no
// engine for attention. Its NCCL joins up to eight processes of one host, and cannot sum float16.
//
// The bindings load their libraries once, so a process is on the simulator from its start or not at all:
//
//	KILN_CUDA_PATH=$(go run ./internal/nv/sim/simdir) go test ./cuda
//
// A test that needs particular devices runs itself again there with [Inside], or starts children with [Env].
//
// # What it catches
//
// It uses all the freedom that CUDA allows, so that mistakes show as wrong numbers or as errors:
//
//   - Queued work runs only when something waits for it, and after only what it was made to wait for. A pinned
//     buffer that is read or reused too early holds the wrong data.
//   - A graph replays latest node first, and every second time in a random order, within its dependencies.
//   - Blocks, warps and lanes run in scrambled orders.
//   - Fresh memory, shared memory, a used workspace and a shuffle from an absent lane are all 0xFF bytes: NaN.
//   - Every access of a kernel is checked against the exact bounds of the driver's allocations (sticky error
//     700) and for alignment (716). An integer division by zero and a warp that can never meet are 719. The
//     kernel, the thread and the cause go to standard error.
//   - A thread has its own current context, and work must be queued with its stream, function and memory in it.
//     The rules of capture hold.
//
// # Settings
//
//	KILN_SIM_DEVICES  "none", or devices between semicolons, each a comma-separated list of any of name=TEXT,
//	                  memory=BYTES, free=BYTES, sm=90, multiprocessors=4, mig=CARD, busy and broken; see [Device]
//	KILN_SIM_DRIVER   the driver's CUDA version; by default 13000
//	KILN_SIM_SEED     seeds the scrambled orders
//	KILN_SIM_EAGER=1  runs work at once and graphs in capture order: what this cures is a missing wait
//	KILN_SIM_LOG=1    prints the reason for each refused call
//
// [NVRTCRejects], [BLASMaxBatch] and [DNNFails] make a library decline work, and [Install] makes a copy of the
// libraries that stands for another version of CUDA.
//
// # Limits
//
// Kernels are compiled as C++ by g++, with __CUDA_ARCH__ undefined. PTX, inline or loaded, real cubins and CUDA's
// headers do not work. A kernel is found by its name if it is extern "C", and otherwise only through a name
// expression. Its arithmetic is the host's: fast intrinsics are exact, nothing is fused, and a cast of a float that
// is out of range does not saturate. One thread runs at a time and yields only at a barrier or a warp function, so
// a missing atomic or fence goes unseen, and a kernel that spins on a flag hangs. Work runs inside the call that
// waits for it or polls it again, so no wait can be cancelled half way, and times mean nothing.
// Devices are private to a process: others do not see its allocations.
package sim
