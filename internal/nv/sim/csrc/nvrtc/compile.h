#pragma once

#include <string>
#include <vector>

struct Job {
  std::string name, source;
  std::vector<std::string> expressions;  // Further kernels to export, such as "scale<float>".
  std::vector<std::string> preprocessor_flags;
  int arch = 75;
};

// compile turns CUDA C into a shared object for the simulated driver. It returns "" if it fails.
std::string compile(const Job& job, std::string& log);
