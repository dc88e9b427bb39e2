#include "compile.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "rewrite.h"

namespace {

using std::string;
using Strings = std::vector<string>;

// home returns the folder of this library.
string home() {
  Dl_info info;
  dladdr(reinterpret_cast<void*>(home), &info);
  string path = info.dli_fname;
  return path.substr(0, path.rfind('/'));
}

string read_file(const string& path) {
  string text;
  if (FILE* f = std::fopen(path.c_str(), "re")) {
    char chunk[1 << 14];
    while (size_t n = std::fread(chunk, 1, sizeof chunk, f)) text.append(chunk, n);
    std::fclose(f);
  }
  return text;
}

bool write_file(const string& path, const string& text) {
  FILE* f = std::fopen(path.c_str(), "we");
  if (!f) return false;
  bool whole = std::fwrite(text.data(), 1, text.size(), f) == text.size();
  return std::fclose(f) == 0 && whole;
}

// restyle turns g++'s "name:3:7: error" into NVRTC's "name(3): error".
string restyle(string log, const string& name) {
  for (size_t at = 0; (at = log.find(name + ":", at)) != string::npos;) {
    at += name.size();
    int line, column, length = 0;
    std::sscanf(log.c_str() + at, ":%d:%d%n", &line, &column, &length);
    if (length) log.replace(at, length, "(" + std::to_string(line) + ")");
  }
  return log;
}

// run_compiler runs g++ and adds what it prints to log.
bool run_compiler(const string& dir, Strings args, string& log) {
  string compiler = KILN_SIM_CXX, log_path = dir + "/log";
  string path = "PATH=" + compiler.substr(0, compiler.rfind('/')) + ":/usr/bin:/bin", tmp = "TMPDIR=" + dir;
  args.insert(args.begin(), {compiler, "-std=gnu++17", "-w", "-fmax-errors=10"});
  std::vector<char*> argv;
  for (string& arg : args) argv.push_back(arg.data());
  argv.push_back(nullptr);
  char* env[] = {path.data(), tmp.data(), nullptr};

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 2, log_path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  pid_t pid;
  int error = posix_spawn(&pid, argv[0], &files, nullptr, argv.data(), env);
  posix_spawn_file_actions_destroy(&files);
  if (error) {
    log += compiler + ": " + std::strerror(error) + "\n";
    return false;
  }
  int status = -1;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {}
  log += read_file(log_path);
  return status == 0;
}

string build(const Job& job, const string& dir, string& log) {
  string name = job.name;
  std::erase_if(name, [](char c) { return c == '"' || c == '\\' || c == '\n'; });
  write_file(dir + "/in.cc", string(kProgramStart) + "\n#line 1 \"" + name + "\"\n" + job.source + "\n");

  Strings args = {"-E", "-nostdinc", "-include", home() + "/kernel/prelude.h", dir + "/in.cc", "-o", dir + "/in.ii"};
  args.insert(args.end(), job.preprocessor_flags.begin(), job.preprocessor_flags.end());
  if (!run_compiler(dir, args, log)) return "";

  Rewritten program = rewrite(read_file(dir + "/in.ii"), job.expressions);
  write_file(dir + "/out.ii",
             program.source + "\nstatic const kiln_sim::Kernel kiln_sim_kernels[] = {" + program.kernels + "{}};\n" +
                 "extern \"C\" __attribute__((visibility(\"default\"))) const kiln_sim::Image kiln_sim_image = {" +
                 std::to_string(KILN_SIM_VERSION) + ", " + std::to_string(job.arch) + ", " +
                 (program.cooperative ? "true" : "false") + ", kiln_sim_kernels};\n");

  // The sanitizers only call out before an access. The driver, which knows every allocation, does the checking.
  args = {"-Og",
          "-pipe",
          "-fPIC",
          "-fno-plt",
          "-fvisibility=hidden",
          "-fno-gnu-unique",
          "-fwrapv",
          "-fno-strict-aliasing",
          "-fno-math-errno",
          "-fno-exceptions",
          "-fno-rtti",
          "-fno-threadsafe-statics",
          "-fno-stack-protector",
          "-fno-asynchronous-unwind-tables",
          "-Wno-narrowing",
          "-fsanitize=kernel-address,alignment,bounds,integer-divide-by-zero",
          "--param=asan-instrumentation-with-call-threshold=0",
          "--param=asan-stack=0",
          "--param=asan-globals=0",
          "-shared",
          "-nostdlib",
          "-fno-use-linker-plugin",
          "-s",
          "-Wl,-z,noseparate-code,-z,norelro,--no-as-needed",
          dir + "/out.ii",
          home() + "/libcuda.so.1",
          "-o",
          dir + "/out.so"};
  return run_compiler(dir, args, log) ? read_file(dir + "/out.so") : "";
}

// identity returns all that decides the result of job, or "" if that takes in files on disk.
string identity(const Job& job) {
  string key = std::to_string(job.arch) + '\0' + job.name + '\0' + job.source + '\0';
  for (const string& expression : job.expressions) key += expression + '\0';
  for (const string& flag : job.preprocessor_flags) {
    if (!flag.starts_with("-D") && !flag.starts_with("-U")) return "";
    key += flag + '\0';
  }
  return std::to_string(key.size()) + ' ' + key;
}

}  // namespace

// Results are kept beside the library, each after its identity, because tests compile the same kernels on every run.
std::string compile(const Job& job, std::string& log) {
  string key = identity(job), cache = home() + "/compiled/", kept = cache + std::to_string(std::hash<string>()(key));
  if (string entry = read_file(kept); !key.empty() && entry.starts_with(key)) return entry.substr(key.size());

  string dir = cache + "work-XXXXXX";
  if (!mkdtemp(dir.data())) {
    log = dir + ": " + std::strerror(errno) + "\n";
    return "";
  }
  string image = build(job, dir, log);
  log = restyle(log, job.name);
  if (!image.empty() && !key.empty() && write_file(dir + "/entry", key + image))
    std::rename((dir + "/entry").c_str(), kept.c_str());
  for (const char* file : {"/in.cc", "/in.ii", "/out.ii", "/out.so", "/log", "/entry", ""})
    std::remove((dir + file).c_str());
  return image;
}
