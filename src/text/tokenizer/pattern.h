#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

namespace sloop {

// A regular expression from tokenizer.json, written for Oniguruma and run by PCRE2.
class Pattern {
 public:
  // Fails on syntax that the two engines read differently.
  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);

  // Reports each match's byte range, in order. A byte that is not UTF-8 counts as a control code.
  void for_each_match(std::string_view text,
                      const std::function<void(size_t begin, size_t end)>& report) const;

 private:
  struct Compiled;

  Pattern(std::string_view expression, bool is_literal);

  std::shared_ptr<const Compiled> compiled_;
  bool is_literal_;
};

}  // namespace sloop
