#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "chat/grammar/grammar.h"

namespace sloop {

// A grammar in xgrammar's EBNF, as it is being written. It fails past a size that compiles quickly.
class Rules {
 public:
  // Returns the rule's name, the same for the same body.
  std::string add(const std::string& body);
  // The same for a string of limited length, given what it would be without the limit.
  std::string add_counted(const std::string& body, const std::string& uncounted_body);
  // The same for a rule that `write` defines, given its name, when the key is first seen.
  std::string add_once(const std::string& key,
                       const std::function<void(const std::string&)>& write);
  // For a rule that refers to itself.
  std::string reserve_name();
  void define(std::string_view name, std::string_view body) { define(name, body, body); }
  // Counts states that accept most of the vocabulary. Each takes a pass over it to compile.
  void count_wide_states(size_t states);

  [[nodiscard]] Grammar grammar() const { return {text_, has_counted_ ? uncounted_text_ : ""}; }

 private:
  void define(std::string_view name, std::string_view body, std::string_view uncounted_body);

  std::string text_;
  std::string uncounted_text_;
  bool has_counted_ = false;
  std::unordered_map<std::string, std::string> names_;
  size_t name_count_ = 0;
  size_t wide_states_ = 0;
};

std::string literal(std::string_view text);
std::string any_of(const std::vector<std::string>& alternatives);
// "{2,5}", or "{2,}".
std::string repetition(int64_t least, std::optional<int64_t> most);
// Any text that does not hold the mark.
std::string text_without(std::string_view mark);

}  // namespace sloop
