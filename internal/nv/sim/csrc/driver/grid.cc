// Runs a kernel: block after block in a scrambled order, with a fiber for each thread that may have to wait.

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernel.h"

extern "C" {

sim::Dim threadIdx, blockIdx, blockDim, gridDim;
int kiln_sim_lane;
alignas(1024) char kiln_sim_dynamic_shared[kiln_sim::kMaxSharedBytes + 4096];

void* __tls_get_addr(const size_t module_and_offset[2]);

// kiln_sim_switch leaves the stack pointer in *from and goes on from the stack pointer to.
void kiln_sim_switch(void** from, void* to);
asm(R"(
  .pushsection .text
  .type kiln_sim_switch, @function
kiln_sim_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

}  // extern "C"

namespace sim {
namespace {

constexpr int kWarp = 32, kMaxThreads = 1024;
constexpr size_t kStackBytes = (512 << 10) + 4096 + 192;  // Odd, so that the stacks do not share cache sets.

enum State { kReady, kAtWarp, kAtBlock, kDone };

struct Thread {
  void* stack;
  Dim index;
  State state;
  unsigned mask;
  int source_lane;
  unsigned long long value;
  kiln_sim::WarpResult result;
};

const Launch* launch;
void** params;
Thread threads[kMaxThreads];
Thread* running;
int thread_count, votes, votes_counted;
bool backwards;  // Alternates, so that no thread can count on running before another.
void* scheduler;
int line[kWarp], in_line;  // The threads that run before the scheduler does again.

char* stacks() {
  static void* base = mmap(nullptr, kStackBytes * kMaxThreads, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return static_cast<char*>(base);
}

int nth(int i, int count) { return backwards ? count - 1 - i : i; }

// next_stack makes the next thread in line the running one. At the end of the line it returns the scheduler's stack.
void* next_stack() {
  if (!in_line || faulted()) return scheduler;
  int t = line[--in_line];
  running = &threads[t];
  threadIdx = running->index;
  kiln_sim_lane = t % kWarp;
  return running->stack;
}

// yield goes straight to the next thread, whose calls are likely the same, so the processor predicts the returns.
void yield(State state) {
  Thread* self = running;
  self->state = state;
  kiln_sim_switch(&self->stack, next_stack());
}

void run_one_thread() {
  launch->kernel->run(params);
  yield(kDone);
}

void run_all_threads() {
  for (int i = 0; i < thread_count; i++) {
    threadIdx = threads[nth(i, thread_count)].index;
    launch->kernel->run(params);
  }
  yield(kDone);
}

// prepare lays out a stack as if kiln_sim_switch had been called just before a call of body.
void prepare(int t, void (*body)()) {
  void** top = reinterpret_cast<void**>(stacks() + (t + 1) * kStackBytes);
  top[-2] = reinterpret_cast<void*>(body);
  threads[t].stack = top - 8;
  threads[t].state = kReady;
}

// resume gives a turn to each of these threads that is ready.
void resume(int first, int count) {
  in_line = 0;
  for (int i = 0; i < count; i++) {
    if (int t = first + nth(i, count); threads[t].state == kReady) line[in_line++] = t;
  }
  if (in_line) kiln_sim_switch(&scheduler, next_stack());
}

// settle completes the meeting of the lanes in mask if all of them have come or have returned.
bool settle(Thread* lanes, int count, unsigned mask) {
  unsigned present = 0, ballot = 0;
  for (int i = 0; i < count; i++) {
    if (!(mask >> i & 1) || lanes[i].state == kDone) continue;
    if (lanes[i].state != kAtWarp || lanes[i].mask != mask) return false;
    present |= 1u << i;
    ballot |= unsigned(lanes[i].value != 0) << i;
  }
  for (int i = 0; i < count; i++) {
    if (!(present >> i & 1)) continue;
    int source = lanes[i].source_lane;
    lanes[i].result = {present >> source & 1 ? lanes[source].value : ~0ull, ballot};
    lanes[i].state = kReady;
  }
  return true;
}

// run_warp runs a warp until each lane is at the block's barrier or has returned. It reports whether any is at the
// barrier.
bool run_warp(int first) {
  Thread* lanes = threads + first;
  int count = std::min(kWarp, thread_count - first);
  for (bool moved = true; moved && !faulted();) {
    resume(first, count);
    moved = false;
    for (int i = 0; i < count; i++) moved |= lanes[i].state == kAtWarp && settle(lanes, count, lanes[i].mask);
  }
  bool waiting = false;
  for (int i = 0; i < count; i++) {
    if (lanes[i].state == kAtWarp) {
      fault(kLaunchFailed, "kernel %s: thread %d waits for ever for the lanes %#x", launch->kernel->name, first + i,
            lanes[i].mask);
    }
    waiting |= lanes[i].state == kAtBlock;
  }
  return waiting;
}

void run_cooperative_block() {
  for (int t = 0; t < thread_count; t++) prepare(t, run_one_thread);
  int warps = (thread_count + kWarp - 1) / kWarp;
  for (bool waiting = true; waiting && !faulted(); backwards = next_random() & 1) {
    waiting = false;
    votes = 0;
    for (int w = 0; w < warps; w++) waiting |= run_warp(nth(w, warps) * kWarp);
    votes_counted = votes;
    for (int t = 0; t < thread_count; t++) {
      if (threads[t].state == kAtBlock) threads[t].state = kReady;
    }
  }
}

}  // namespace

void run_grid(const Launch& l) {
  if (l.module->unloaded) return fault(kLaunchFailed, "kernel %s: its module was unloaded", l.kernel->name);
  std::vector<void*> pointers;
  for (const auto& param : l.params) pointers.push_back(const_cast<char*>(param.data()));
  launch = &l;
  params = pointers.data();
  gridDim = l.grid;
  blockDim = l.block;
  thread_count = l.block.count();
  for (int t = 0; t < thread_count; t++) threads[t].index = l.block.place(t);

  size_t tls[2] = {l.module->tls_id, 0}, shared_bytes = l.module->shared_bytes;
  void* shared = shared_bytes ? __tls_get_addr(tls) : nullptr;
  auto own = [](const void* start, size_t size) { return Allocation{uintptr_t(start), size, nullptr, false}; };
  set_reach(l, {own(stacks(), kStackBytes * kMaxThreads),
                own(shared, shared_bytes),
                own(kiln_sim_dynamic_shared, l.dynamic_shared_bytes),
                {l.module->start, l.module->size, nullptr, false},
                own(&threadIdx, sizeof(Dim)),
                own(&blockIdx, sizeof(Dim)),
                own(&blockDim, sizeof(Dim)),
                own(&gridDim, sizeof(Dim))});

  // Steps of a size that has no factor in common with the count visit every block once.
  uint64_t blocks = l.grid.count(), step = next_random() % blocks, block = next_random() % blocks;
  while (std::gcd(step, blocks) != 1) step++;
  for (uint64_t i = 0; i < blocks && !faulted(); i++, block = (block + step) % blocks) {
    blockIdx = l.grid.place(block);
    backwards = !backwards;
    if (shared) std::memset(shared, 0xff, shared_bytes);
    std::memset(kiln_sim_dynamic_shared, 0xff, l.dynamic_shared_bytes);
    if (l.module->image->cooperative) {
      run_cooperative_block();
    } else {
      prepare(0, run_all_threads);
      resume(0, 1);
    }
  }
}

}  // namespace sim

using namespace sim;

kiln_sim::WarpResult kiln_sim_meet_warp(unsigned mask, unsigned long long value, int source_lane) {
  if (!(mask >> kiln_sim_lane & 1)) kiln_sim_trap(kLaunchFailed, "the lane is not in its own mask");
  running->mask = mask;
  running->value = value;
  running->source_lane = source_lane;
  yield(kAtWarp);
  return running->result;
}

int kiln_sim_meet_block(int vote) {
  votes += vote != 0;
  yield(kAtBlock);
  return votes_counted;
}

void kiln_sim_trap(int status, const char* why) {
  fault(status, "kernel %s, block (%u, %u, %u), thread (%u, %u, %u): %s", launch->kernel->name, blockIdx.x, blockIdx.y,
        blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z, why);
  yield(kDone);
  __builtin_unreachable();
}
