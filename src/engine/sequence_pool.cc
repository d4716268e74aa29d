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
    : slots_(slots), free_slots_(slots), free_pages_(pages) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
  std::iota(free_pages_.rbegin(), free_pages_.rend(), 0);
}

int SequencePool::pages_wanted(int slot, int tokens) const {
  return divide_up(length(slot) + tokens, kPageTokens) - static_cast<int>(pages(slot).size());
}

int SequencePool::open() {
  if (free_slots_.empty()) {
    fail("all {} sequence slots are in use", slots_.size());
  }
  return take_last(free_slots_);
}

void SequencePool::close(int slot) {
  resize(slot, 0);
  free_slots_.push_back(slot);
}

void SequencePool::resize(int slot, int new_length) {
  int wanted = pages_wanted(slot, new_length - length(slot));
  if (wanted > free_pages()) {
    fail("a sequence needs {} more pages of KV, and {} are free", wanted, free_pages());
  }
  Slot& sequence = slots_[slot];
  for (; wanted > 0; --wanted) {
    sequence.pages.push_back(take_last(free_pages_));
  }
  for (; wanted < 0; ++wanted) {
    free_pages_.push_back(take_last(sequence.pages));
  }
  sequence.length = new_length;
}

}  // namespace sloop
