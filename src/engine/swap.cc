#include "engine/swap.h"

namespace sloop {

SwappedSequence::SwappedSequence(Executor& executor, const Sequence& sequence)
    : executor_(executor),
      length_(sequence.length()),
      state_(executor.read(CacheUnit::state, sequence.slot())) {
  SequencePool& pool = executor.pool();
  const auto pages = sequence.pages().first(divide_up(length_, kPageTokens));
  while (shared_.size() < pages.size() && pool.users(pages[shared_.size()]) > 1) {
    shared_.push_back(pages[shared_.size()]);
  }
  for (size_t end = pages.size(); end > shared_.size(); --end) {
    pages_.push_back(executor.read(CacheUnit::page, pages[end - 1]));
  }
  // Last, when nothing can throw.
  for (const int32_t page : shared_) {
    pool.hold(page);
  }
}

SwappedSequence::~SwappedSequence() {
  for (const int32_t page : shared_) {
    executor_.pool().release(page);
  }
}

size_t SwappedSequence::host_bytes() const {
  return state_.size() + pages_.size() * executor_.unit_bytes(CacheUnit::page);
}

void SwappedSequence::leave_device() {
  for (; !shared_.empty(); shared_.pop_back()) {
    pages_.push_back(executor_.read(CacheUnit::page, shared_.back()));
    executor_.pool().release(shared_.back());
  }
}

void SwappedSequence::restore(const Sequence& sequence) const {
  SequencePool& pool = executor_.pool();
  for (const int32_t page : shared_) {
    pool.share(sequence.slot(), page);
  }
  pool.extend(sequence.slot(), length_);
  size_t end = sequence.pages().size();
  for (const Blob& page : pages_) {
    executor_.write(CacheUnit::page, sequence.pages()[--end], page);
  }
  executor_.write(CacheUnit::state, sequence.slot(), state_);
}

}  // namespace sloop
