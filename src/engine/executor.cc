#include "engine/executor.h"

#include <algorithm>

namespace sloop {

Sequence::Sequence(Executor& executor) : executor_(executor), slot_(executor.pool().open()) {}

Sequence::~Sequence() {
  executor_.pool().close(slot_);
}

int Sequence::length() const {
  return executor_.pool().length(slot_);
}

std::span<const int32_t> Sequence::pages() const {
  return executor_.pool().pages(slot_);
}

int Sequence::chunk_size(int remaining, int room) const {
  if (remaining <= room) {
    return remaining;
  }
  return std::max(0, room - (length() + room) % kPageTokens);
}

void Sequence::start_sampling(const SamplingSettings& settings, std::span<const int32_t> prompt,
                              std::span<const int32_t> drawn) {
  sampling_ = settings;
  draws_ = static_cast<int32_t>(drawn.size());
  // The counts are as large as the vocabulary, and without a penalty they change nothing.
  if (settings.has_penalty()) {
    executor_.count_tokens(slot_, prompt, drawn);
  }
}

void Sequence::retract(int rows) {
  executor_.pool().shorten(slot_, rows);
  draws_ -= rows;
}

bool has_drafts(std::span<const Feed> feeds) {
  return std::ranges::any_of(feeds, [](const Feed& feed) { return feed.drafts > 0; });
}

}  // namespace sloop
