#include "engine/speculation/lookup.h"

#include <algorithm>
#include <bit>

#include "base/numeric.h"

namespace sloop {
namespace {

constexpr size_t kLeastChains = 4096;
// Bounds the work for a token, however often its ending has come before.
constexpr int kMostCandidates = 48;

int common_ending(std::span<const int32_t> text, int end) {
  const int most = std::min(end, Lookup::kLongestMatch);
  int length = 0;
  while (length < most && text[end - 1 - length] == text[text.size() - 1 - length]) {
    ++length;
  }
  return length;
}

}  // namespace

int Lookup::class_of(int match_length) {
  const auto length = static_cast<unsigned>(std::min(match_length, kLongestMatch));
  return static_cast<int>(std::bit_width(length) - std::bit_width(unsigned{kShortestMatch}));
}

int32_t& Lookup::latest_like(std::span<const int32_t> text) {
  uint64_t ending = 0;
  for (const int32_t token : text.last(kShortestMatch)) {
    ending = ending << 21 ^ static_cast<uint64_t>(token);
  }
  return latest_[hash_counter(0, ending) & (latest_.size() - 1)];
}

// Adds the place at the end of `text`.
void Lookup::index(std::span<const int32_t> text) {
  int32_t earlier = 0;
  if (text.size() >= kShortestMatch) {
    int32_t& latest = latest_like(text);
    earlier = latest;
    latest = static_cast<int32_t>(text.size());
  }
  earlier_.push_back(earlier);
}

// Only a longer match replaces the one that is being followed.
void Lookup::search(std::span<const int32_t> text) {
  int end = earlier_[text.size()];
  for (int tried = 0; end > 0 && tried < kMostCandidates && match_.length < kLongestMatch;
       ++tried) {
    const int length = common_ending(text, end);
    if (length >= kShortestMatch && length > match_.length) {
      match_ = {end, length};
    }
    end = earlier_[end];
  }
}

void Lookup::follow(std::span<const int32_t> text) {
  if (latest_.empty()) {
    latest_.resize(std::bit_ceil(std::max(text.size(), kLeastChains)));
    while (earlier_.size() <= text.size()) {
      index(text.first(earlier_.size()));
    }
    search(text);
  }
  while (earlier_.size() <= text.size()) {
    const auto known = text.first(earlier_.size());
    if (match_.length > 0) {
      const bool hit = known[match_.end] == known.back();
      rates_[class_of(match_.length)].add(hit);
      match_ = hit ? Match{match_.end + 1, std::min(match_.length + 1, kLongestMatch)} : Match();
    }
    index(known);
    search(known);
  }
}

Chances Lookup::chances() const {
  Chances chances{};
  float chance = 1;
  for (int draft = 0; match_.length > 0 && draft < kMaxDrafts; ++draft) {
    const int kind = class_of(match_.length + draft);
    chance *= rates_[kind].estimate(kPriors[kind]);
    chances[draft] = chance;
  }
  return chances;
}

void Lookup::guess(std::span<const int32_t> text, std::span<int32_t> drafts) const {
  // A copy that reaches the end of the text goes on with what it has copied.
  const auto period = text.subspan(match_.end);
  for (size_t draft = 0; draft < drafts.size(); ++draft) {
    drafts[draft] = period[draft % period.size()];
  }
}

}  // namespace sloop
