#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "text/tokenizer/flat_map.h"

namespace sloop {

inline constexpr int32_t kMaxTokenIds = 1 << 22;

// The rules of byte-pair encoding: which neighbours become one token, and in what order.
class Merges {
 public:
  struct Rule {
    uint32_t rank;
    int32_t result;
  };

  explicit Merges(size_t capacity = 0) : rules_(capacity) {}

  // Each rule ranks after those added before it.
  void add(int32_t left, int32_t right, int32_t result) {
    rules_.set(key(left, right), {count_++, result});
  }
  const std::optional<Rule>& find(int32_t left, int32_t right) const {
    return rules_.find(key(left, right));
  }

  // Merges the word tokens[begin..] in place: the lowest rank first, the leftmost among equals.
  void apply(std::vector<int32_t>& tokens, size_t begin) const;

 private:
  static uint64_t key(int32_t left, int32_t right) {
    return static_cast<uint64_t>(left) * kMaxTokenIds + static_cast<uint64_t>(right);
  }

  FlatMap<uint64_t, Rule> rules_;
  uint32_t count_ = 0;
};

}  // namespace sloop
