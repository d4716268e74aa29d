#include "chat/stop_matcher.h"

#include <algorithm>

namespace sloop {

StopMatcher::StopMatcher(std::vector<std::string> stops) : stops_(std::move(stops)) {
  std::erase(stops_, "");
}

std::string StopMatcher::push(std::string_view piece) {
  if (matched()) {
    return "";
  }
  held_ += piece;
  const auto [begin, end] = find_match();
  if (begin != std::string::npos) {
    match_ = held_.substr(begin, end - begin);
  }
  std::string text = held_.substr(0, matched() ? begin : find_unfinished_match());
  held_.erase(0, matched() ? held_.size() : text.size());
  return text;
}

std::pair<size_t, size_t> StopMatcher::find_match() const {
  std::pair end_and_begin(std::string::npos, std::string::npos);
  for (const std::string& stop : stops_) {
    if (const size_t begin = held_.find(stop); begin != std::string::npos) {
      end_and_begin = std::min(end_and_begin, {begin + stop.size(), begin});
    }
  }
  return {end_and_begin.second, end_and_begin.first};
}

size_t StopMatcher::find_unfinished_match() const {
  std::string_view rest = held_;
  const auto begins_with_rest = [&](const std::string& stop) { return stop.starts_with(rest); };
  while (!rest.empty() && std::ranges::none_of(stops_, begins_with_rest)) {
    rest.remove_prefix(1);
  }
  return held_.size() - rest.size();
}

}  // namespace sloop
