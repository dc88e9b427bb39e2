// cuDNN's graph API: descriptors, the graphs that are convolutions, and two engines for them.

#include <algorithm>
#include <bit>
#include <cstring>

#include "dnn.h"

namespace sim {
namespace {

// The values of cudnnBackendDescriptorType_t, cudnnBackendAttributeName_t and cudnnBackendAttributeType_t.
enum Kind {
  kEngine = 2, kConfig = 3, kHeuristic = 4, kPlan = 5, kKnob = 7,
  kForwardNode = 10, kWeightsNode = 11, kDataNode = 12, kGraph = 15, kPack = 16, kTensor = 17,
};
enum Name {
  kConvMode = 101,
  kConvDilations,
  kConvStrides,
  kConvPadAfter,
  kConvPadBefore,
  kConvRank,
  kHeuristicMode = 200,
  kHeuristicGraph,
  kHeuristicResults,
  kConfigEngine = 300,
  kConfigKnobs = 302,
  kPlanHandle = 400,
  kPlanConfig,
  kPlanWorkspace,
  kKnobType = 600,
  kKnobValue,
  kForwardAlpha = 700,
  kDataAlpha = 706,
  kWeightsAlpha = 712,  // Then beta, the convolution, and the tensors W, X and Y.
  kGraphHandle = 800,
  kGraphNodes,
  kTensorAlignment = 900,
  kTensorType,
  kTensorDims,
  kTensorStrides,
  kTensorId = 906,
  kPackIds = 1000,
  kPackPointers,
  kPackWorkspace = 1003,
  kEngineGraph = 1300,
  kEngineIndex,
  kEngineNumerics = 1303,
  kEngineBehavior = 1305,
};
enum Element {
  kTypeHandle = 0, kTypeBool = 2, kTypeInt64, kTypeFloat, kTypeDouble, kTypePointer,
  kTypeKnob = 9, kTypeNumericalNote = 11, kTypeDescriptor = 15, kTypeBehaviorNote = 19, kTypeChar = 24,
};
constexpr int kModeFallback = 2, kCrossCorrelation = 1, kNoteTensorCore = 0, kKnobTileSize = 2;

// The first engine needs a workspace and a knob, and rounds float32 as tensor cores do. The second does none of that.
constexpr int kFastEngine = 0, kPlainEngine = 1;
constexpr int64_t kTileSize = 3, kWorkspaceBytes = 64 << 10;

size_t element_size(int type) {
  if (type == kTypeBool || type == kTypeChar) return 1;
  return type == kTypeHandle || type == kTypeInt64 || type == kTypeDouble || type == kTypePointer ? 8 : 4;
}

struct Descriptor;
using Shared = std::shared_ptr<Descriptor>;

// An Attribute holds either the bits of each value or, as the library does, copies of descriptors.
struct Attribute {
  int type;
  std::vector<int64_t> values;
  std::vector<Shared> parts;
};

struct Descriptor {
  int kind;
  bool finalized = false;
  std::map<int, Attribute> attributes;
  std::shared_ptr<Convolution> convolution;  // Of a graph.

  const Attribute& at(int name) const {
    auto found = attributes.find(name);
    require(found != attributes.end(), kDnnBadParam, "a descriptor lacks an attribute");
    return found->second;
  }
  int64_t value(int name) const {
    require(at(name).values.size() == 1, kDnnBadParam, "an attribute needs one value");
    return at(name).values[0];
  }
  double number(int name) const {
    return at(name).type == kTypeDouble ? std::bit_cast<double>(value(name))
                                        : std::bit_cast<float>(uint32_t(value(name)));
  }
  const Descriptor& part(int name) const {
    require(at(name).parts.size() == 1, kDnnBadParam, "an attribute needs one descriptor");
    return *at(name).parts[0];
  }
};

Table<Descriptor>& descriptors = *new Table<Descriptor>;

Shared finished(int kind, std::map<int, Attribute> attributes) {
  return std::make_shared<Descriptor>(Descriptor{kind, true, std::move(attributes), nullptr});
}

Tensor read_tensor(const Descriptor& d, size_t rank) {
  const std::vector<int64_t>&dims = d.at(kTensorDims).values, &strides = d.at(kTensorStrides).values;
  require(dims.size() == rank + 2, kDnnBadParam, "a tensor's rank is not the convolution's");
  Tensor t{d.value(kTensorId), d.value(kTensorAlignment), int(d.value(kTensorType))};
  for (size_t i = 0; i < dims.size(); i++) {
    size_t axis = i < 2 ? i : i + 3 - rank;
    t.dims[axis] = dims[i], t.strides[axis] = strides[i];
  }
  return t;
}

Convolution read_convolution(const Descriptor& node) {
  Convolution c{node.kind == kForwardNode ? kForward : node.kind == kDataNode ? kBackwardData : kBackwardWeights};
  int alpha = c.pass == kForward ? kForwardAlpha : c.pass == kBackwardData ? kDataAlpha : kWeightsAlpha;
  const Descriptor& conv = node.part(alpha + 2);
  size_t rank = conv.value(kConvRank);
  require((rank == 2 || rank == 3) && node.number(alpha) == 1 && node.number(alpha + 1) == 0 &&
              conv.value(kConvMode) == kCrossCorrelation,
          kDnnNotSupported, "only a plain cross-correlation in 2 or 3 dimensions is simulated");
  c.w = read_tensor(node.part(alpha + 3), rank), c.x = read_tensor(node.part(alpha + 4), rank),
  c.y = read_tensor(node.part(alpha + 5), rank);
  require(c.x.dims[0] == c.y.dims[0] && c.w.dims[0] == c.y.dims[1] && c.x.dims[1] % c.w.dims[1] == 0 &&
              c.w.dims[0] % (c.x.dims[1] / c.w.dims[1]) == 0,
          kDnnBadParam, "the batch or the channels do not match");
  for (size_t i = 0; i < rank; i++) {
    auto of = [&](int name) {
      require(conv.at(name).values.size() == rank, kDnnBadParam, "a convolution needs a value for each axis");
      return conv.at(name).values[i];
    };
    size_t axis = i + 3 - rank;
    c.pad[axis] = of(kConvPadBefore), c.stride[axis] = of(kConvStrides), c.dilation[axis] = of(kConvDilations);
    int64_t room =
        c.pad[axis] + c.x.dims[2 + axis] + of(kConvPadAfter) - c.dilation[axis] * (c.w.dims[2 + axis] - 1) - 1;
    require(room >= 0 && c.stride[axis] > 0 && c.y.dims[2 + axis] == room / c.stride[axis] + 1, kDnnBadParam,
            "the output's size is wrong");
  }
  return c;
}

Convolution read_graph(const std::vector<Shared>& nodes) {
  require(nodes.size() == 1 && nodes[0]->kind >= kForwardNode && nodes[0]->kind <= kDataNode, kDnnNotSupported,
          "only convolutions are simulated");
  return read_convolution(*nodes[0]);
}

Shared suggestion(const Descriptor& heuristic, int64_t index) {
  Shared engine =
      finished(kEngine, {{kEngineGraph, heuristic.at(kHeuristicGraph)}, {kEngineIndex, {kTypeInt64, {index}}}});
  Attribute knobs{kTypeDescriptor};
  if (index == kFastEngine)
    knobs.parts = {
        finished(kKnob, {{kKnobType, {kTypeKnob, {kKnobTileSize}}}, {kKnobValue, {kTypeInt64, {kTileSize}}}})};
  return finished(kConfig, {{kConfigEngine, {kTypeDescriptor, {}, {engine}}}, {kConfigKnobs, knobs}});
}

bool is_fast(const Descriptor& engine) { return engine.value(kEngineIndex) == kFastEngine; }

void finalize(Descriptor& d) {
  switch (d.kind) {
    case kTensor: {
      const std::vector<int64_t>& dims = d.at(kTensorDims).values;
      require(!dims.empty() && dims.size() == d.at(kTensorStrides).values.size() && std::ranges::min(dims) > 0 &&
                  d.value(kTensorAlignment) > 0,
              kDnnBadParam, "a tensor's sizes, strides or alignment are wrong");
      break;
    }
    case kGraph:
      sessions.get(d.value(kGraphHandle))->require_current();
      require(!fails_at("graph"), kDnnNotSupported, "no engine takes the graph");
      d.convolution = std::make_shared<Convolution>(read_graph(d.at(kGraphNodes).parts));
      break;
    case kEngine:
      require(d.part(kEngineGraph).kind == kGraph && uint64_t(d.value(kEngineIndex)) <= kPlainEngine, kDnnBadParam,
              "no such engine");
      break;
    case kConfig:
      require(!is_fast(d.part(kConfigEngine)) || d.part(kConfigKnobs).value(kKnobValue) == kTileSize, kDnnNotSupported,
              "no such tile size");
      break;
    case kPlan:
      require(!fails_at("plan"), kDnnNotSupported, "the engine does not build");
      sessions.get(d.value(kPlanHandle))->require_current();
      require(d.part(kPlanConfig).kind == kConfig, kDnnBadParam, "a plan needs an engine's configuration");
      break;
    case kPack:
      require(d.at(kPackIds).values.size() == d.at(kPackPointers).values.size(), kDnnBadParam,
              "the ids and the pointers differ in number");
      break;
  }
  d.finalized = true;
}

// read returns an attribute that was set, or one that the library works out.
Attribute read(const Descriptor& d, int name) {
  switch (name) {
    case kHeuristicResults:
      if (d.value(kHeuristicMode) == kModeFallback) return {kTypeDescriptor, {}, {suggestion(d, kPlainEngine)}};
      return {kTypeDescriptor, {}, {suggestion(d, kFastEngine), suggestion(d, kPlainEngine)}};
    case kEngineNumerics:
      return is_fast(d) ? Attribute{kTypeNumericalNote, {kNoteTensorCore}} : Attribute{kTypeNumericalNote};
    case kEngineBehavior: return {kTypeBehaviorNote};
    case kPlanWorkspace: return {kTypeInt64, {is_fast(d.part(kPlanConfig).part(kConfigEngine)) ? kWorkspaceBytes : 0}};
  }
  return d.at(name);
}

void bind(Tensor& t, const Descriptor& pack) {
  const std::vector<int64_t>& ids = pack.at(kPackIds).values;
  auto found = std::ranges::find(ids, t.id);
  require(found != ids.end(), kDnnBadParam, "the variant pack lacks a tensor");
  t.address = pack.at(kPackPointers).values[found - ids.begin()];
  require(t.address && t.address % t.alignment == 0, kDnnBadParam, "a tensor's address is null or misaligned");
}

}  // namespace

extern "C" {

int cudnnBackendCreateDescriptor(int kind, Handle* descriptor) {
  return serve_dnn(kDnnBadParam,
                   [&] { *descriptor = descriptors.add(std::make_shared<Descriptor>(Descriptor{kind})); });
}

int cudnnBackendDestroyDescriptor(Handle descriptor) {
  return serve_dnn(kDnnBadParam, [&] {
    require(descriptors.erase(descriptor), kDnnBadParam, "the descriptor is unknown or was destroyed");
  });
}

int cudnnBackendSetAttribute(Handle descriptor, int name, int type, int64_t count, const char* values) {
  return serve_dnn(kDnnBadParam, [&] {
    Descriptor& d = *descriptors.get(descriptor);
    require(!d.finalized && count > 0 && values, kDnnBadParam, "the descriptor is finalized, or there are no values");
    Attribute a{type};
    for (int64_t i = 0; i < count; i++) {
      if (type == kTypeDescriptor) {
        a.parts.push_back(std::make_shared<Descriptor>(*descriptors.get(reinterpret_cast<const Handle*>(values)[i])));
        require(a.parts.back()->finalized, kDnnBadParam, "a descriptor that is not finalized cannot be an attribute");
      } else {
        std::memcpy(&a.values.emplace_back(), values + i * element_size(type), element_size(type));
      }
    }
    d.attributes[name] = a;
  });
}

int cudnnBackendGetAttribute(Handle descriptor, int name, int type, int64_t room, int64_t* count, char* values) {
  return serve_dnn(kDnnBadParam, [&] {
    require(descriptors.get(descriptor)->finalized, kDnnBadParam, "the descriptor is not finalized");
    Attribute a = read(*descriptors.get(descriptor), name);
    require(a.type == type, kDnnBadParam, "the attribute has another type");
    *count = a.values.size() + a.parts.size();
    for (int64_t i = 0; i < std::min(room, *count); i++) {
      if (type == kTypeDescriptor) {
        Descriptor& blank = *descriptors.get(reinterpret_cast<Handle*>(values)[i]);
        require(blank.kind == a.parts[i]->kind, kDnnBadParam, "the descriptor to fill in is of another kind");
        blank = *a.parts[i];
      } else {
        std::memcpy(values + i * element_size(type), &a.values[i], element_size(type));
      }
    }
  });
}

int cudnnBackendFinalize(Handle descriptor) {
  return serve_dnn(kDnnBadParam, [&] { finalize(*descriptors.get(descriptor)); });
}

int cudnnBackendExecute(Handle handle, Handle plan_handle, Handle pack_handle) {
  return serve_dnn(kDnnExecutionFailed, [&] {
    const Session& session = *sessions.get(handle, kDnnBadParam);
    session.require_current();
    const Descriptor &plan = *descriptors.get(plan_handle, kDnnBadParam),
                     &pack = *descriptors.get(pack_handle, kDnnBadParam);
    require(plan.finalized && pack.finalized, kDnnBadParam, "the plan or the variant pack is not finalized");
    const Descriptor& engine = plan.part(kPlanConfig).part(kConfigEngine);
    Convolution c = *engine.part(kEngineGraph).convolution;
    for (Tensor* t : {&c.x, &c.w, &c.y}) bind(*t, pack);
    c.tf32 = is_fast(engine), c.device = session.device;
    c.workspace = pack.value(kPackWorkspace), c.workspace_bytes = read(plan, kPlanWorkspace).values[0];
    enqueue(session.stream, [c, alive = std::weak_ptr(descriptors.get(plan_handle))] {
      if (alive.expired()) return fault(kLaunchFailed, "a convolution ran after its plan was destroyed");
      run_convolution(c);
    });
  });
}

}  // extern "C"
}  // namespace sim
