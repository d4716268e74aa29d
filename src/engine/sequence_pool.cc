#include "engine/sequence_pool.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "ops/batch.h"

namespace sloop {
namespace {

int32_t take_last(std::vector<int32_t>& stack) {
  const int32_t last = stack.back();
  stack.pop_back();
  return last;
}

}  // namespace

SequencePool::SequencePool(int slots, int pages)
    : slots_(slots), pages_(pages), free_slots_(slots), free_pages_(pages) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
  std::iota(free_pages_.rbegin(), free_pages_.rend(), 0);
}

int SequencePool::pages_wanted(int slot, int tokens) const {
  const int needed = divide_up(length(slot) + tokens, kPageTokens);
  return std::max(0, needed - static_cast<int>(pages(slot).size()));
}

int SequencePool::open() {
  if (free_slots_.empty()) {
    fail("all {} sequence slots are in use", slots_.size());
  }
  return take_last(free_slots_);
}

void SequencePool::close(int slot) {
  clear(slot);
  free_slots_.push_back(slot);
}

void SequencePool::clear(int slot) {
  Slot& sequence = slots_.at(slot);
  while (!sequence.pages.empty()) {
    release(take_last(sequence.pages));
  }
  sequence.length = 0;
}

void SequencePool::reserve(int slot, int tokens) {
  const int wanted = pages_wanted(slot, tokens);
  if (wanted > free_pages()) {
    fail("a sequence needs {} more pages of KV, and {} are free", wanted, free_pages());
  }
  for (int taken = 0; taken < wanted; ++taken) {
    share(slot, take_last(free_pages_));
  }
}

void SequencePool::extend(int slot, int tokens) {
  reserve(slot, tokens);
  slots_[slot].length += tokens;
}

void SequencePool::share(int slot, int32_t page) {
  hold(page);
  slots_.at(slot).pages.push_back(page);
}

void SequencePool::update(int32_t page, int more_users, bool cached) {
  Page& state = pages_.at(page);
  idle_pages_ -= state.idle() ? 1 : 0;
  state = {.users = state.users + more_users, .cached = cached};
  idle_pages_ += state.idle() ? 1 : 0;
  if (state.users == 0 && !state.cached) {
    free_pages_.push_back(page);
  }
}

}  // namespace sloop
