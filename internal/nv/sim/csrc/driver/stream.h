// Queued and captured work. Both are graphs of nodes, and a node runs as late as CUDA would allow:
// when something waits for it, and after only what it was made to wait for.
#pragma once

#include <chrono>
#include <thread>

#include "core.h"

namespace sim {

using Clock = std::chrono::steady_clock;

struct Node;
using Nodes = std::vector<std::shared_ptr<Node>>;

struct Node {
  Work work;
  Nodes after;
  bool captured = false;  // It keeps its work and its dependencies, to run again.
  bool done = false, polled = false;
  Clock::time_point time = Clock::now();  // When it was queued, and then when it was done.
};

// complete runs node, and before it what it depends on, the latest first.
void complete(const std::shared_ptr<Node>& node);

enum CaptureMode { kGlobal, kThreadLocal, kRelaxed };

// A Capture becomes the graph when it ends.
struct Capture : Owned {
  Handle origin;
  int mode;
  std::thread::id thread = std::this_thread::get_id();
  bool ruined = false, ended = false;
  Nodes nodes;

  // Going from the last node keeps the destructors from recursing down the whole graph.
  ~Capture() {
    while (!nodes.empty()) nodes.pop_back();
  }

  // require is like the function of that name, but a refusal also ruins the capture.
  void require(bool ok, int status, const char* why) {
    ruined |= !ok;
    sim::require(ok, status, why);
  }
};

struct Stream : Owned {
  Nodes tail;  // What the next node must wait for.
  std::shared_ptr<Capture> capture;
  Nodes tail_before_capture;

  void join(std::shared_ptr<Capture> c) {
    capture = std::move(c);
    tail_before_capture = std::move(tail);
    tail.clear();
  }
};

inline Table<Stream>& streams() { return singleton<Table<Stream>>(); }

// stream_of also knows the legacy stream, for which no other stream waits.
Stream& stream_of(Handle handle);

void forget_graphs(Device& device);

}  // namespace sim
