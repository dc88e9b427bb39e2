// Stream capture, its rules, and the replay of graphs.

#include <set>

#include "stream.h"

namespace sim {
namespace {

struct Replay {
  std::shared_ptr<Capture> graph;
  unsigned launches = 0;
  std::shared_ptr<Node> last = nullptr;  // The latest launch.
};

Table<Capture>& graphs = *new Table<Capture>;
Table<Replay>& replays = *new Table<Replay>;
std::set<std::shared_ptr<Capture>>& captures = *new std::set<std::shared_ptr<Capture>>;
thread_local int thread_mode = kGlobal;

// joined reports whether every node of the capture leads to tail.
bool joined(const Capture& c, const Nodes& tail) {
  std::set<Node*> reached;
  for (const auto& node : tail) reached.insert(node.get());
  for (size_t i = c.nodes.size(); i--;) {
    if (!reached.contains(c.nodes[i].get())) return false;
    for (const auto& before : c.nodes[i]->after) reached.insert(before.get());
  }
  return true;
}

void end_capture(std::shared_ptr<Capture> c) {
  c->ended = true;
  captures.erase(c);
  for (auto& [handle, s] : streams()) {
    if (s->capture != c) continue;
    s->capture = nullptr;
    s->tail = std::move(s->tail_before_capture);
  }
}

// replay runs the nodes in an order that only their dependencies constrain: the latest first, or at random.
void replay(const Capture& graph, bool shuffled) {
  static const bool eager = setting("KILN_SIM_EAGER", 0);
  Nodes order = graph.nodes;
  for (const auto& node : order) node->done = false;
  if (shuffled && !eager) {
    for (size_t i = order.size(); i > 1; i--) std::swap(order[i - 1], order[next_random() % i]);
  }
  for (size_t i = 0; i < order.size(); i++) complete(order[eager ? i : order.size() - 1 - i]);
}

}  // namespace

void forbid_in_capture() {
  if (thread_mode == kRelaxed) return;
  for (const auto& c : captures) {
    bool binds =
        c->thread == std::this_thread::get_id() ? c->mode != kRelaxed : c->mode == kGlobal && thread_mode == kGlobal;
    c->require(!binds, kCaptureUnsupported, "the call is not allowed during a capture");
  }
}

void synchronize_device(Device& d) {
  for (const auto& c : captures) c->ruined |= c->device == &d;
  finish_device(d);
}

void forget_graphs(Device& d) {
  std::erase_if(captures, [&](const auto& c) { return c->device == &d; });
  std::erase_if(replays, [&](const auto& r) { return r.second->graph->device == &d; });
  std::erase_if(graphs, [&](const auto& g) { return g.second->device == &d; });
}

extern "C" {

int cuStreamBeginCapture_v2(Handle stream, int mode) {
  return serve([&] {
    require(stream > 2, kCaptureUnsupported, "the legacy stream cannot be captured");
    Stream& s = stream_of(stream);
    s.require_current();
    require(!s.capture, kIllegalState, "the stream is already capturing");
    s.join(std::make_shared<Capture>());
    s.capture->origin = stream;
    s.capture->mode = mode;
    captures.insert(s.capture);
  });
}

int cuStreamEndCapture(Handle stream, Handle* graph) {
  return serve([&] {
    *graph = 0;
    Stream& s = stream_of(stream);
    std::shared_ptr<Capture> c = s.capture;
    require(c != nullptr, kIllegalState, "the stream is not capturing");
    c->require(c->origin == stream, kCaptureUnmatched, "the capture began on another stream");
    bool whole = joined(*c, s.tail);
    end_capture(c);
    require(c->mode == kRelaxed || c->thread == std::this_thread::get_id(), kCaptureWrongThread,
            "the capture began on another thread");
    require(!c->ruined, kCaptureInvalidated, "the capture is ruined");
    require(whole, kCaptureUnjoined, "the first stream did not wait for the work of another");
    require_no_fault();
    *graph = graphs.add(c);
  });
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, thread_mode);
  return 0;
}

int cuGraphInstantiateWithFlags(Handle* exec, Handle graph, unsigned long long) {
  return serve([&] {
    graphs.get(graph, kInvalidValue)->require_current();
    *exec = replays.add(std::make_shared<Replay>(Replay{graphs.get(graph)}));
  });
}

int cuGraphDestroy(Handle graph) {
  return serve([&] { require(graphs.erase(graph), kInvalidValue, "no such graph"); });
}

int cuGraphExecDestroy(Handle exec) {
  return serve([&] { require(replays.erase(exec), kInvalidValue, "no such graph"); });
}

int cuGraphLaunch(Handle exec, Handle stream) {
  return serve([&] {
    Replay& r = *replays.get(exec, kInvalidValue);
    r.graph->require_current();
    Stream& s = stream_of(stream);
    if (s.capture) s.capture->require(false, kCaptureUnsupported, "a graph cannot be launched into a capture");
    // The launches of one graph keep their order, on whatever streams.
    if (r.last && !r.last->done) s.tail.insert(s.tail.begin(), r.last);
    enqueue(stream, [graph = r.graph, shuffled = r.launches++ % 2] { replay(*graph, shuffled); });
    r.last = s.tail[0];
  });
}

}  // extern "C"
}  // namespace sim
