// NVRTC's interface.

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>

#include "../driver/core.h"
#include "compile.h"
#include "rewrite.h"

struct Program {
  Job job;
  std::string log, cubin;
  std::map<std::string, std::string> lowered_names;
  bool virtual_arch = false;  // A compute_ target makes no cubin.
};

namespace {

enum Result { kSuccess = 0, kInvalidInput = 3, kInvalidOption = 5, kCompilation = 6, kNameNotValid = 10 };

int cuda_version() { return sim::built_for_cuda(reinterpret_cast<void*>(cuda_version)); }

std::vector<int> archs() {
  int version = cuda_version();
  if (version >= 13000) return {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
  std::vector<int> list = {50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90};
  if (version >= 12080) list.insert(list.end(), {100, 101, 120});
  if (version >= 12090) list.insert(list.end(), {103, 121});
  return list;
}

// Options that change only how fast or how exact the real compiler's code is.
constexpr const char* kIgnored[] = {"std",
                                    "use_fast_math",
                                    "ftz",
                                    "fmad",
                                    "prec-div",
                                    "prec-sqrt",
                                    "lineinfo",
                                    "generate-line-info",
                                    "maxrregcount",
                                    "extra-device-vectorization",
                                    "restrict",
                                    "default-device",
                                    "device-as-default-execution-space",
                                    "w",
                                    "disable-warnings",
                                    "diag-suppress",
                                    "dopt",
                                    "minimal",
                                    "Xptxas",
                                    "ptxas-options",
                                    "device-int128",
                                    "G",
                                    "device-debug"};

// take_option returns what is wrong with an option, or "".
std::string take_option(Program& p, const std::string& option) {
  size_t dashes = std::min(option.find_first_not_of('-'), option.size()),
         equals = std::min(option.find('='), option.size());
  std::string name = option.substr(dashes, equals - dashes), value = option.substr(std::min(equals + 1, option.size()));
  std::vector<std::string>& flags = p.job.preprocessor_flags;
  if (name == "gpu-architecture" || name == "arch") {
    p.virtual_arch = value.starts_with("compute_");
    p.job.arch = 0;
    std::sscanf(value.c_str(), p.virtual_arch ? "compute_%d" : "sm_%d", &p.job.arch);
    if (!std::ranges::count(archs(), p.job.arch))
      return "invalid value for --gpu-architecture (-arch)";
  } else if (option.size() > 2 && option[0] == '-' && std::strchr("DUI", option[1])) {
    flags.push_back(option);
  } else if (name == "define-macro" || name == "undefine-macro" || name == "include-path") {
    flags.push_back(std::string("-") + char(std::toupper(name[0])) + value);
  } else if (name == "pre-include" || name == "include") {
    flags.insert(flags.end(), {"-include", value});
  } else if (dashes == 0 || !std::count(std::begin(kIgnored), std::end(kIgnored), name)) {
    return "unrecognized option " + option + " found";
  }
  return "";
}

}  // namespace

extern "C" {

// The minor version is one that no real NVRTC has, and changes with the simulator, so caches keep the results apart.
int nvrtcVersion(int* major, int* minor) {
  *major = cuda_version() / 1000;
  *minor = KILN_SIM_VERSION;
  return kSuccess;
}

int nvrtcGetNumSupportedArchs(int* count) {
  *count = archs().size();
  return kSuccess;
}

int nvrtcGetSupportedArchs(int* list) {
  std::ranges::copy(archs(), list);
  return kSuccess;
}

const char* nvrtcGetErrorString(int result) {
  switch (result) {
    case kSuccess: return "NVRTC_SUCCESS";
    case kInvalidInput: return "NVRTC_ERROR_INVALID_INPUT";
    case kInvalidOption: return "NVRTC_ERROR_INVALID_OPTION";
    case kCompilation: return "NVRTC_ERROR_COMPILATION";
    case kNameNotValid: return "NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID";
  }
  return "NVRTC_ERROR unknown";
}

// Headers held in memory are not simulated.
int nvrtcCreateProgram(Program** p, const char* source, const char* name, int header_count, const char**,
                       const char**) {
  if (!source || header_count) return kInvalidInput;
  *p = new Program;
  (*p)->job.source = source;
  (*p)->job.name = name && *name ? name : "default_program";
  return kSuccess;
}

int nvrtcDestroyProgram(Program** p) {
  delete *p;
  *p = nullptr;
  return kSuccess;
}

int nvrtcAddNameExpression(Program* p, const char* expression) {
  if (p->lowered_names.emplace(expression, lowered(expression)).second) p->job.expressions.push_back(expression);
  return kSuccess;
}

int nvrtcCompileProgram(Program* p, int count, const char** options) {
  for (int i = 0; i < count; i++) {
    if (std::string wrong = take_option(*p, options[i]); !wrong.empty()) {
      p->log = "nvrtc: error: " + wrong + "\n";
      return kInvalidOption;
    }
  }
  const char* rejected = std::getenv("KILN_SIM_NVRTC_REJECTS");
  if (rejected && *rejected && p->job.source.find(rejected) != std::string::npos) {
    p->log = std::string("ptxas: error: '") + rejected + "' is not supported\n";
    return kCompilation;
  }
  p->cubin = compile(p->job, p->log);
  if (p->cubin.empty()) return kCompilation;
  for (auto& [expression, name] : p->lowered_names) {
    if (p->cubin.find(name + '\0') == std::string::npos) name = expression;  // It is extern "C".
  }
  if (p->virtual_arch) p->cubin.clear();
  return kSuccess;
}

int nvrtcGetLoweredName(Program* p, const char* expression, const char** name) {
  auto found = p->lowered_names.find(expression);
  if (found == p->lowered_names.end()) return kNameNotValid;
  *name = found->second.c_str();
  return kSuccess;
}

int nvrtcGetProgramLogSize(Program* p, size_t* size) {
  *size = p->log.size() + 1;
  return kSuccess;
}

int nvrtcGetProgramLog(Program* p, char* log) {
  std::memcpy(log, p->log.c_str(), p->log.size() + 1);
  return kSuccess;
}

int nvrtcGetCUBINSize(Program* p, size_t* size) {
  *size = p->cubin.size();
  return kSuccess;
}

int nvrtcGetCUBIN(Program* p, char* cubin) {
  p->cubin.copy(cubin, p->cubin.size());
  return kSuccess;
}

}  // extern "C"
