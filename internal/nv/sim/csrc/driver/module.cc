// Modules, their functions, and launches.

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <utility>

#include "kernel.h"

int kiln_sim_probe;

namespace sim {

// LaunchConfig is the start of a CUlaunchConfig.
struct LaunchConfig {
  Dim grid, block;
  unsigned shared;
  Handle stream;
};

namespace {

constexpr unsigned kDefaultSharedBytes = 48 << 10, kMaxParamBytes = 32764;
constexpr int kJitErrorLog = 5, kJitErrorLogSize = 6, kMaxThreadsPerBlock = 0, kMaxDynamicShared = 8;

struct Param {
  size_t offset, size;
};

struct Function {
  std::shared_ptr<Module> module;
  const kiln_sim::Kernel* kernel;
  std::vector<Param> params;
  unsigned max_threads = 0, max_dynamic_shared = kDefaultSharedBytes;

  // Static shared memory is known only for a whole module.
  unsigned static_shared() const { return module->image->kernels[1].name ? 0 : module->shared_bytes; }
};

Table<Module>& modules = *new Table<Module>;
Table<Function>& functions = *new Table<Function>;

unsigned probe_max_threads(const Function& f) {
  alignas(1024) static char zeros[kMaxParamBytes];
  std::vector<void*> params(f.params.size(), zeros);
  kiln_sim_probe = 1;
  f.kernel->run(params.data());
  return std::min(std::exchange(kiln_sim_probe, 0), 1024);
}

std::shared_ptr<Module> load(const char* image) {
  auto m = std::make_shared<Module>();
  require(image, kInvalidValue, "the image is null");
  if (std::strncmp(image, ELFMAG, SELFMAG)) {
    throw std::strstr(image, ".version") ? Refusal{kInvalidPtx, "the simulated GPU cannot run PTX"}
                                         : Refusal{kInvalidImage, "not a cubin"};
  }
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  require(header.e_machine == EM_X86_64, kNoBinaryForGpu,
          "the simulated GPU runs only what the simulated NVRTC compiled");
  for (int i = 0; i < header.e_phnum; i++) {
    Elf64_Phdr segment;
    std::memcpy(&segment, image + header.e_phoff + i * sizeof segment, sizeof segment);
    if (segment.p_type == PT_LOAD) m->size = std::max(m->size, segment.p_vaddr + segment.p_memsz);
    if (segment.p_type == PT_TLS) m->shared_bytes = segment.p_memsz;
  }

  // The file stays open because the loader tells libraries apart by their paths.
  ssize_t size = header.e_shoff + header.e_shnum * header.e_shentsize;
  m->file = memfd_create("kiln-sim-module", MFD_CLOEXEC);
  require(write(m->file, image, size) == size, kOutOfMemory, "the host is out of memory or of files");
  m->library = dlopen(("/proc/self/fd/" + std::to_string(m->file)).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!m->library) throw Refusal{kInvalidImage, dlerror()};
  m->image = static_cast<const kiln_sim::Image*>(dlsym(m->library, "kiln_sim_image"));
  require(m->image && m->image->version == KILN_SIM_VERSION, kInvalidImage,
          "another version of the simulator compiled this");
  int arch = m->device->arch;
  require(m->image->arch / 10 == arch / 10 && m->image->arch <= arch, kNoBinaryForGpu,
          "the cubin is for another architecture");

  link_map* map;
  dlinfo(m->library, RTLD_DI_LINKMAP, &map);
  dlinfo(m->library, RTLD_DI_TLS_MODID, &m->tls_id);
  m->start = map->l_addr;
  std::vector<Function> found;
  for (const kiln_sim::Kernel* k = m->image->kernels; k->name; k++) {
    Function f = {m, k, {}};
    size_t end = 0;
    for (const unsigned short* shape = k->shape; shape[0]; shape += 2) {
      f.params.push_back({(end + shape[1] - 1) / shape[1] * shape[1], shape[0]});
      end = f.params.back().offset + shape[0];
    }
    require(end <= kMaxParamBytes, kInvalidImage, "a kernel has more than 32764 bytes of parameters");
    require(f.static_shared() <= kDefaultSharedBytes, kInvalidImage,
            "a kernel has more than 48 KiB of static shared memory");
    f.max_dynamic_shared -= f.static_shared();
    f.max_threads = probe_max_threads(f);
    found.push_back(f);
  }
  for (const Function& f : found) m->functions[f.kernel->name] = functions.add(std::make_shared<Function>(f));
  return m;
}

void unload(Handle handle) {
  std::shared_ptr<Module> m = modules.get(handle);
  for (const auto& [name, function] : m->functions) functions.erase(function);
  m->unloaded = true;
  modules.erase(handle);
}

Function& function_of(Handle handle) {
  Function& f = *functions.get(handle);
  f.module->require_current();
  return f;
}

void launch_kernel(const LaunchConfig& c, Handle function, void** args, void** extra) {
  const Function& f = function_of(function);
  require(c.grid.count() && c.grid.x < 1u << 31 && c.grid.y <= 65535 && c.grid.z <= 65535, kInvalidValue,
          "the grid is empty or too large");
  require(
      c.block.x <= 1024 && c.block.y <= 1024 && c.block.z <= 64 && c.block.count() && c.block.count() <= f.max_threads,
      kInvalidValue, "the block is empty, or too large for the kernel");
  require(c.shared <= f.max_dynamic_shared, kInvalidValue, "more dynamic shared memory than the kernel is allowed");
  require(!extra && (args || f.params.empty()), kInvalidValue, "the arguments are missing");
  Launch l = {f.module, f.kernel, c.grid, c.block, c.shared, {}};
  for (size_t i = 0; i < f.params.size(); i++) {
    const char* arg = static_cast<const char*>(args[i]);
    require(arg, kInvalidValue, "an argument is missing");
    l.params.emplace_back(arg, arg + f.params[i].size);
  }
  enqueue(c.stream, [l = std::move(l)] { run_grid(l); });
}

}  // namespace

Module::~Module() {
  if (library) dlclose(library);
  if (file >= 0) close(file);
}

void forget_modules(Device& d) {
  for (const auto& [handle, m] : Table<Module>(modules)) {
    if (m->device == &d) unload(handle);
  }
}

extern "C" {

int cuModuleLoadDataEx(Handle* module, const char* image, unsigned count, const int* options, void** values) {
  return serve([&] {
    try {
      *module = modules.add(load(image));
    } catch (Refusal refusal) {
      auto option = [&](int which) { return std::find(options, options + count, which) - options; };
      if (unsigned log = option(kJitErrorLog), size = option(kJitErrorLogSize); log < count && size < count) {
        std::snprintf(static_cast<char*>(values[log]), unsigned(uintptr_t(values[size])), "%s", refusal.why);
      }
      throw;
    }
  });
}

int cuModuleUnload(Handle module) {
  return serve([&] {
    modules.get(module)->require_current();
    finish_device(current());
    unload(module);
  });
}

int cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  return serve([&] {
    const Module& m = *modules.get(module);
    m.require_current();
    require(m.functions.contains(name), kNotFound, "the module has no kernel of that name");
    *function = m.functions.at(name);
  });
}

int cuFuncGetAttribute(int* value, int which, Handle function) {
  return serve([&] {
    require(which == kMaxThreadsPerBlock, kInvalidValue, "the attribute is not simulated");
    *value = function_of(function).max_threads;
  });
}

int cuFuncSetAttribute(Handle function, int which, int value) {
  return serve([&] {
    Function& f = function_of(function);
    require(which == kMaxDynamicShared, kInvalidValue, "the attribute is not simulated");
    require(value >= 0 && value + f.static_shared() <= current().max_shared_bytes(), kInvalidValue,
            "more shared memory than the device has");
    f.max_dynamic_shared = value;
  });
}

int cuFuncGetParamInfo(Handle function, size_t index, size_t* offset, size_t* size) {
  return serve([&] {
    const Function& f = function_of(function);
    require(index < f.params.size(), kInvalidValue, "no such parameter");
    *offset = f.params[index].offset;
    *size = f.params[index].size;
  });
}

int cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, Handle stream, void** args, void** extra) {
  return serve([&] { launch_kernel({{gx, gy, gz}, {bx, by, bz}, shared, stream}, function, args, extra); });
}

// The launch's attributes are ignored: a kernel never overlaps the one before it.
int cuLaunchKernelEx(const LaunchConfig* config, Handle function, void** args, void** extra) {
  return serve([&] { launch_kernel(*config, function, args, extra); });
}

}  // extern "C"
}  // namespace sim
