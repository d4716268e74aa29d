#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/executor.h"

namespace sloop {

// The caches of a preempted sequence, on the host. Pages that other sequences use too stay where
// they are, since moving them would free nothing.
class SwappedSequence {
 public:
  SwappedSequence(Executor& executor, const Sequence& sequence);
  SwappedSequence(const SwappedSequence&) = delete;
  SwappedSequence& operator=(const SwappedSequence&) = delete;
  ~SwappedSequence();

  [[nodiscard]] int length() const { return length_; }
  [[nodiscard]] int shared_pages() const { return static_cast<int>(shared_.size()); }
  [[nodiscard]] size_t host_bytes() const;

  // Moves the shared pages to the host as well.
  void leave_device();
  // Fills an empty sequence. The pool must have the pages that are not shared.
  void restore(const Sequence& sequence) const;

 private:
  Executor& executor_;
  int length_;
  std::vector<int32_t> shared_;  // The first pages.
  std::vector<Blob> pages_;      // The rest, last first.
  Blob state_;
};

}  // namespace sloop
