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

  [[nodiscard]] bool matched() const { return !match_.empty(); }
  [[nodiscard]] const std::string& match() const { return match_; }

 private:
  // Its begin and its end.
  [[nodiscard]] std::pair<size_t, size_t> find_match() const;
  [[nodiscard]] size_t find_unfinished_match() const;

  std::vector<std::string> stops_;
  std::string held_;
  std::string match_;
};

}  // namespace sloop
