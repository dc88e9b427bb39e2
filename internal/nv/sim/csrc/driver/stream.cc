// Streams and events.

#include "stream.h"

#include <algorithm>

namespace sim {
namespace {

constexpr size_t kQueueDepth = 1024;
constexpr unsigned kNonBlocking = 1, kDisableTiming = 2;

struct Event : Owned {
  bool timing;
  Nodes at;                          // Empty if it was never recorded.
  std::shared_ptr<Capture> capture;  // Where it was last recorded, if in a capture.
};

Table<Event>& events = *new Table<Event>;
std::map<Device*, Nodes>& queues = *new std::map<Device*, Nodes>;

void finish(const Nodes& nodes) {
  for (size_t i = nodes.size(); i--;) complete(nodes[i]);
}

// poll says "not ready" once for work that was queued a moment ago, and otherwise finishes it.
void poll(const Nodes& nodes) {
  bool fresh = false;
  for (const auto& node : nodes) {
    fresh |= !node->done && !node->polled && Clock::now() - node->time < std::chrono::milliseconds(10);
    node->polled = true;
  }
  require(!fresh, kNotReady, "the work is not done");
  finish(nodes);
  require_no_fault();
}

const Nodes& waitable_stream(Handle handle) {
  require_no_fault();
  Stream& s = stream_of(handle);
  if (s.capture) s.capture->require(false, kCaptureUnsupported, "the stream is capturing");
  forbid_in_capture();
  return s.tail;
}

const Event& waitable_event(Handle handle) {
  require_no_fault();
  Event& e = *events.get(handle);
  if (e.capture) {
    e.capture->ruined |= !e.capture->ended;
    throw Refusal{kCapturedEvent, "the event was last recorded in a capture"};
  }
  return e;
}

}  // namespace

void complete(const std::shared_ptr<Node>& last) {
  std::vector<std::pair<std::shared_ptr<Node>, size_t>> path = {{last, last->after.size()}};
  while (!path.empty()) {
    auto& [node, left] = path.back();
    if (!node->done && left) {
      std::shared_ptr<Node> next = node->after[--left];
      if (!next->done) path.emplace_back(next, next->after.size());
      continue;
    }
    if (!node->done) {
      if (node->work && !faulted()) node->work();
      node->done = true;
      node->time = Clock::now();
      if (!node->captured) node->work = nullptr, node->after.clear();
    }
    path.pop_back();
  }
}

Stream& stream_of(Handle handle) {
  if (handle > 2) return *streams().get(handle);
  Handle legacy = current().context;
  if (!streams().contains(legacy)) streams()[legacy] = std::make_shared<Stream>();
  return *streams()[legacy];
}

void enqueue(Handle stream, Work work) {
  static const bool eager = setting("KILN_SIM_EAGER", 0);
  Stream& s = stream_of(stream);
  s.require_current();
  require(!s.capture || !s.capture->ruined, kCaptureInvalidated, "the capture is ruined");
  auto node = std::make_shared<Node>(Node{std::move(work), std::move(s.tail), s.capture != nullptr});
  s.tail = {node};
  if (s.capture) return s.capture->nodes.push_back(node);
  Nodes& queue = queues[s.device];
  queue.push_back(node);
  if (eager || queue.size() == kQueueDepth) finish_device(*s.device);
}

bool capturing(Handle stream) { return stream_of(stream).capture != nullptr; }

void finish_stream(Handle stream) {
  finish(stream_of(stream).tail);
  require_no_fault();
}

void finish_device(Device& d) {
  finish(queues[&d]);
  queues[&d].clear();
}

void forget_work(Device& d) {
  finish_device(d);
  forget_graphs(d);
  std::erase_if(streams(), [&](const auto& s) { return s.second->device == &d; });
  std::erase_if(events, [&](const auto& e) { return e.second->device == &d; });
}

extern "C" {

int cuStreamCreateWithPriority(Handle* stream, unsigned flags, int) {
  return serve([&] {
    require(flags == kNonBlocking, kInvalidValue, "only non-blocking streams are simulated");
    *stream = streams().add(std::make_shared<Stream>());
  });
}

int cuStreamDestroy_v2(Handle stream) {
  return serve([&] {
    require_no_fault();
    std::shared_ptr<Capture> capture = streams().get(stream)->capture;
    if (capture && capture->origin == stream) capture->ruined = true;
    streams().erase(stream);
  });
}

int cuStreamSynchronize(Handle stream) {
  return serve([&] {
    waitable_stream(stream);
    finish_stream(stream);
  });
}

int cuStreamQuery(Handle stream) {
  return serve([&] { poll(waitable_stream(stream)); });
}

int cuStreamWaitEvent(Handle stream, Handle event, unsigned) {
  return serve([&] {
    current();
    Stream& s = stream_of(stream);
    Event& e = *events.get(event);
    if (e.capture) {
      require(!e.capture->ended, kInvalidValue, "the event was last recorded in a capture that has ended");
      require(!e.capture->ruined, kCaptureInvalidated, "the capture is ruined");
      e.capture->require(stream > 2, kCaptureUnsupported, "the legacy stream cannot be captured");
      if (!s.capture) s.join(e.capture);
      s.capture->require(s.capture == e.capture, kCaptureMerge, "the event belongs to another capture");
    } else if (s.capture) {
      s.capture->require(e.at.empty(), kCaptureIsolation, "the event was recorded outside the capture");
    }
    std::erase_if(s.tail, [&](const auto& n) { return n->done || std::count(e.at.begin(), e.at.end(), n); });
    s.tail.insert(s.tail.end(), e.at.begin(), e.at.end());
    std::stable_sort(s.tail.begin(), s.tail.end(), [](const auto& a, const auto& b) { return a->time < b->time; });
  });
}

int cuEventCreate(Handle* event, unsigned flags) {
  return serve([&] {
    auto e = std::make_shared<Event>();
    e->timing = !(flags & kDisableTiming);
    *event = events.add(e);
  });
}

int cuEventDestroy_v2(Handle event) {
  return serve([&] {
    require_no_fault();
    events.get(event);
    events.erase(event);
  });
}

int cuEventRecord(Handle event, Handle stream) {
  return serve([&] {
    Event& e = *events.get(event);
    Stream& s = stream_of(stream);
    e.require_current();
    s.require_current();
    if (s.capture) {
      require(!s.capture->ruined, kCaptureInvalidated, "the capture is ruined");
    } else {
      enqueue(stream, nullptr);
    }
    e.at = s.tail;
    e.capture = s.capture;
  });
}

int cuEventQuery(Handle event) {
  return serve([&] {
    const Event& e = waitable_event(event);
    forbid_in_capture();
    poll(e.at);
  });
}

int cuEventSynchronize(Handle event) {
  return serve([&] {
    const Event& e = waitable_event(event);
    forbid_in_capture();
    finish(e.at);
    require_no_fault();
  });
}

int cuEventElapsedTime(float* ms, Handle start, Handle end) {
  return serve([&] {
    const Event &from = waitable_event(start), &to = waitable_event(end);
    require(from.device == to.device, kInvalidHandle, "the events belong to two contexts");
    require(from.timing && to.timing, kInvalidHandle, "an event has no timing");
    require(!from.at.empty() && !to.at.empty(), kInvalidHandle, "an event was never recorded");
    poll({to.at[0], from.at[0]});
    *ms = std::chrono::duration<float, std::milli>(to.at[0]->time - from.at[0]->time).count();
  });
}

}  // extern "C"
}  // namespace sim
