// NCCL between processes of one host, which exchange their data in a shared file. As with the real library, a
// collective waits for a lost rank until it is aborted, and an abort waits for the graphs that hold collectives.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "../driver/core.h"
#include "../driver/floats.h"

namespace sim {
namespace {

constexpr int kNcclCudaError = 1, kNcclSystemError = 2, kNcclInvalidArgument = -4, kNcclInvalidUsage = 5;
constexpr int kMaxRanks = 8;
constexpr size_t kPiece = 1 << 20;

struct Id {
  char path[128];
};

struct Board {
  std::atomic<uint64_t> arrivals;
  char hosts[kMaxRanks][64];
  int devices[kMaxRanks];
  uint64_t calls[kMaxRanks];
  alignas(8) char pieces[kMaxRanks][kPiece];
};

// A Communicator is never freed, since work may stay queued after an abort.
struct Communicator : Owned {
  Board* board;
  int rank, size;
  uint64_t meetings = 0;
  std::atomic<bool> aborted = false;
  std::shared_ptr<int> graphs = std::make_shared<int>();

  bool meet() {
    board->arrivals++;
    for (meetings++; board->arrivals < meetings * size && !aborted;) usleep(50);
    return !aborted;
  }
};

// exchange queues a collective. For each piece of the ranks' inputs, take gets its offset and its length.
template <class Take>
int exchange(Communicator* c, Handle stream, const char* in, size_t bytes, char* out, size_t out_bytes, uint64_t kind,
             Take take) {
  return serve_library(kNcclCudaError, [&] {
    require(!c->aborted, kNcclInvalidArgument, "the communicator was aborted");
    c->require_current();
    enqueue(stream, [=, held = capturing(stream) ? c->graphs : nullptr] {
      if (!reachable(*c->device, uintptr_t(in), bytes, "a collective") ||
          !reachable(*c->device, uintptr_t(out), out_bytes, "a collective"))
        return;
      for (size_t at = 0; at < bytes && !c->aborted; at += kPiece) {
        size_t n = std::min(kPiece, bytes - at);
        memcpy(c->board->pieces[c->rank], in + at, n);
        c->board->calls[c->rank] = mix(kind) + bytes;
        if (!c->meet()) return;
        if (c->board->calls[c->rank] != c->board->calls[0])
          fault(kLaunchFailed, "rank %d and rank 0 are in different collectives", c->rank);
        take(at, n);
        c->meet();
      }
    });
  });
}

template <class T>
int all_reduce(Communicator* c, Handle stream, const char* in, char* out, size_t count, int type, int op) {
  return exchange(c, stream, in, count * sizeof(T), out, count * sizeof(T), 16 * type + op, [=](size_t at, size_t n) {
    memcpy(out + at, c->board->pieces[0], n);
    for (int rank = 1; rank < c->size; rank++) {
      T *total = (T*)(out + at), *term = (T*)c->board->pieces[rank];
      for (size_t i = 0; i < n / sizeof(T); i++) {
        total[i] = op == 0   ? T(total[i] + term[i])
                   : op == 2 ? std::max(total[i], term[i])
                             : std::min(total[i], term[i]);
      }
    }
  });
}

template <class T>
int reduce_scatter(Communicator* c, Handle stream, const char* in, char* out, size_t count, int type) {
  size_t bytes = count * sizeof(T), own = c->rank * bytes;
  return exchange(c, stream, in, bytes * c->size, out, bytes, 3000 + type, [=](size_t at, size_t n) {
    for (size_t i = std::max(at, own); i < std::min(at + n, own + bytes); i += sizeof(T)) {
      T total = *(T*)(c->board->pieces[0] + i - at);
      for (int rank = 1; rank < c->size; rank++) total = T(total + *(T*)(c->board->pieces[rank] + i - at));
      *(T*)(out + i - own) = total;
    }
  });
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) {
  *version = 22800;
  return 0;
}

const char* ncclGetErrorString(int) { return "the simulator refused the call"; }

int ncclGetUniqueId(Id* id) {
  strcpy(id->path, "/tmp/kiln-sim-nccl-XXXXXX");
  int file = mkstemp(id->path);
  return file < 0 || ftruncate(file, sizeof(Board)) || close(file) ? kNcclSystemError : 0;
}

int ncclCommInitRank(void** out, int size, Id id, int rank) {
  Communicator* c;
  int status = serve_library(kNcclCudaError, [&] {
    require(rank >= 0 && rank < size && size <= kMaxRanks, kNcclInvalidArgument, "no such rank");
    c = new Communicator;
  });
  if (status) return status;
  int file = open(id.path, O_RDWR);
  c->board = (Board*)mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (close(file) || c->board == MAP_FAILED) return kNcclSystemError;
  c->rank = rank, c->size = size, c->board->devices[rank] = c->device->index;
  if (const char* host = getenv("NCCL_HOSTID")) strncpy(c->board->hosts[rank], host, sizeof c->board->hosts[rank] - 1);
  c->meet();
  unlink(id.path);
  for (int other = 0; other < size; other++) {
    bool same = c->board->devices[other] == c->device->index && !strcmp(c->board->hosts[other], c->board->hosts[rank]);
    if (same && other != rank) return kNcclInvalidUsage;
  }
  *out = c;
  return 0;
}

int ncclCommGetAsyncError(void*, int* status) { return *status = 0; }

int ncclCommAbort(void* handle) {
  auto c = (Communicator*)handle;
  for (c->aborted = true; c->graphs.use_count() > 1;) usleep(1000);
  return 0;
}

int ncclGroupStart() { return 0; }
int ncclGroupEnd() { return 0; }

int ncclAllReduce(const char* in, char* out, size_t count, int type, int op, void* handle, Handle stream) {
  auto call = type == 1   ? all_reduce<uint8_t>
              : type == 2 ? all_reduce<int32_t>
              : type == 4 ? all_reduce<int64_t>
              : type == 7 ? all_reduce<float>
              : type == 8 ? all_reduce<double>
              : type == 9 ? all_reduce<BFloat16>
                          : nullptr;
  return call ? call((Communicator*)handle, stream, in, out, count, type, op) : -kNcclInvalidArgument;
}

int ncclReduceScatter(const char* in, char* out, size_t count, int type, int, void* handle, Handle stream) {
  auto call = type == 7   ? reduce_scatter<float>
              : type == 8 ? reduce_scatter<double>
              : type == 9 ? reduce_scatter<BFloat16>
                          : nullptr;
  return call ? call((Communicator*)handle, stream, in, out, count, type) : -kNcclInvalidArgument;
}

// The bindings broadcast and gather only bytes.

int ncclBroadcast(const char* in, char* out, size_t bytes, int, int root, void* handle, Handle stream) {
  auto c = (Communicator*)handle;
  return exchange(c, stream, in, bytes, out, bytes, 1000 + root,
                  [=](size_t at, size_t n) { memcpy(out + at, c->board->pieces[root], n); });
}

int ncclAllGather(const char* in, char* out, size_t bytes, int, void* handle, Handle stream) {
  auto c = (Communicator*)handle;
  return exchange(c, stream, in, bytes, out, bytes * c->size, 2000, [=](size_t at, size_t n) {
    for (int rank = 0; rank < c->size; rank++) memcpy(out + rank * bytes + at, c->board->pieces[rank], n);
  });
}

}  // extern "C"
}  // namespace sim
