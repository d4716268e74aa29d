#pragma once

#include <string>

namespace sloop {

// What a reply may be, in xgrammar's EBNF. Empty: anything.
struct Grammar {
  std::string rules;
  // The same with no limits on the lengths of strings. Empty if `rules` has none.
  std::string uncounted_rules;

  [[nodiscard]] bool empty() const { return rules.empty(); }
  bool operator==(const Grammar&) const = default;
};

}  // namespace sloop
