#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sloop {

// Ends a text before the stop string that is complete first, however the text is cut into pieces.
class StopMatcher {
 public:
  explicit StopMatcher(std::vector<std::string> stops);

  // Returns the text that can no longer be part of a match.
  std::string push(std::string_view piece);
  // Returns what was held back.
  std::string finish() { return std::exchange(held_, {}); }

  [[nodiscard]] bool matched() const { return matched_; }

 private:
  [[nodiscard]] size_t find_match() const;
  [[nodiscard]] size_t find_unfinished_match() const;

  std::vector<std::string> stops_;
  std::string held_;
  bool matched_ = false;
};

}  // namespace sloop
