#pragma once

#include <string>
#include <vector>

// The parts of CUDA C that macros cannot express, turned into C++.
struct Rewritten {
  std::string source;
  std::string kernels;  // Initializers of kiln_sim::Kernel, each followed by a comma.
  bool cooperative;     // Whether the program mentions a barrier, a shuffle or a vote.
};

// rewrite takes a preprocessed program. What comes before the word kProgramStart is left as it is.
Rewritten rewrite(const std::string& preprocessed, const std::vector<std::string>& expressions);

// lowered returns the name under which the kernel of a name expression is exported, unless it is extern "C".
std::string lowered(const std::string& expression);

constexpr char kProgramStart[] = "kiln_sim_program_start";
