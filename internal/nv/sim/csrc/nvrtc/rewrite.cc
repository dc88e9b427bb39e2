#include "rewrite.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <string_view>
#include <vector>

namespace {

bool in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) || c == '_'; }

struct Token {
  std::string_view space;  // White space and directives before the token.
  std::string text;
};

std::vector<Token> split(std::string_view s) {
  std::vector<Token> tokens;
  for (size_t i = 0; i < s.size();) {
    size_t space = i;
    while (i < s.size() && (s[i] == '#' || std::isspace(static_cast<unsigned char>(s[i])))) {
      i = s[i] == '#' ? std::min(s.find('\n', i), s.size()) : i + 1;
    }
    size_t start = i;
    if (i < s.size() && in_word(s[i])) {
      bool number = std::isdigit(static_cast<unsigned char>(s[i]));
      while (i < s.size() && (in_word(s[i]) || (number && s[i] == '\''))) i++;
    } else if (i < s.size() && (s[i] == '"' || s[i] == '\'')) {
      for (i++; i < s.size() && s[i] != s[start]; i++) i += s[i] == '\\';
      i++;
    } else {
      i++;
    }
    tokens.push_back({s.substr(space, start - space), std::string(s.substr(start, i - start))});
  }
  return tokens;
}

// closing returns the index of the parenthesis that closes the one at index open.
size_t closing(const std::vector<Token>& tokens, size_t open) {
  size_t i = open;
  for (int depth = 0; i + 1 < tokens.size(); i++) {
    depth += (tokens[i].text == "(") - (tokens[i].text == ")");
    if (depth <= 0) break;
  }
  return i;
}

bool meets(const std::string& word) {
  return word.starts_with("__sync") || (word.starts_with("__") && word.ends_with("_sync"));
}

// What has been seen of the declaration or statement at hand.
struct Statement {
  bool is_extern = false, extern_c = false, global = false, dynamic_shared = false;
  std::string name, bounds = "()";
};

std::string describe(const std::string& name, const std::string& expression) {
  std::string entry = "kiln_sim::Entry<" + expression + " >::";
  return "{\"" + name + "\", " + entry + "run, " + entry + "shape[0]},";
}

}  // namespace

std::string lowered(const std::string& expression) {
  std::string name = "_Z";
  for (char c : expression)
    name += in_word(c) ? std::string(1, c) : "_" + std::to_string(static_cast<unsigned char>(c));
  return name;
}

Rewritten rewrite(const std::string& preprocessed, const std::vector<std::string>& expressions) {
  size_t start = preprocessed.find(kProgramStart);
  Rewritten out = {preprocessed.substr(0, start), "", false};
  std::vector<Token> tokens = split(std::string_view(preprocessed).substr(start + sizeof kProgramStart - 1));

  std::vector<bool> in_extern_c = {false};  // For each open brace.
  std::set<std::string> kernels, c_kernels;
  Statement now;
  for (size_t i = 0; i < tokens.size(); i++) {
    std::string& text = tokens[i].text;
    bool call = i + 1 < tokens.size() && tokens[i + 1].text == "(";
    out.cooperative |= meets(text);
    if (text == "extern") {
      now.is_extern = true;
    } else if (text == "\"C\"") {
      now.extern_c = now.is_extern;
    } else if (text == "__global__") {
      now.global = true;
      text.clear();
    } else if (text == "__shared__") {
      // Thread-local storage keeps shared memory in one piece, which the driver spoils before each block.
      now.dynamic_shared = now.is_extern;
      text = now.is_extern ? "__attribute__((visibility(\"default\")))" : "thread_local";
    } else if (text == "__noinline__") {
      text.clear();
    } else if (text == "__launch_bounds__" && call) {
      now.bounds.clear();
      text.clear();
      for (size_t j = i + 1, last = closing(tokens, j); j <= last; j++) {
        now.bounds += (tokens[j].space.empty() ? "" : " ") + tokens[j].text;
        tokens[j].text.clear();
      }
    } else if (text == "__attribute__" && call) {
      i = closing(tokens, i + 1);
    } else if (call && now.global && now.name.empty()) {
      now.name = text;
    } else if (text == ";" || text == "{" || text == "}") {
      if (!now.name.empty() && (now.extern_c || in_extern_c.back()) && c_kernels.insert(now.name).second) {
        out.kernels += describe(now.name, now.name);
      }
      if (text == "{") in_extern_c.push_back(now.extern_c && tokens[i - 1].text == "\"C\"");
      if (text == "}" && in_extern_c.size() > 1) in_extern_c.pop_back();
      if (text == "{" && !now.name.empty()) {
        kernels.insert(now.name);
        text += "if (kiln_sim_probe) return void(kiln_sim_probe = kiln_sim::bound" + now.bounds + ");";
      }
      if (now.dynamic_shared) text.insert(0, " __asm__(\"kiln_sim_dynamic_shared\")");
      now = {};
    }
  }
  for (const std::string& expression : expressions) {
    std::vector<Token> words = split(expression);
    if (std::none_of(words.begin(), words.end(), [&](const Token& word) { return kernels.contains(word.text); })) {
      tokens.push_back({"\n", "static_assert(false, R\"(" + expression + " is not a __global__ function)\");"});
    } else if (!c_kernels.contains(expression)) {
      out.kernels += describe(lowered(expression), expression);
    }
  }
  for (const Token& token : tokens) out.source.append(token.space).append(token.text);
  return out;
}
