#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace sloop {

// Which sequence slots are in use, and which pages of keys and values each holds. Plain
// bookkeeping: a page's number means the same in every layer.
class SequencePool {
 public:
  SequencePool(int slots, int pages);

  [[nodiscard]] int free_slots() const { return static_cast<int>(free_slots_.size()); }
  [[nodiscard]] int free_pages() const { return static_cast<int>(free_pages_.size()); }
  [[nodiscard]] int length(int slot) const { return slots_.at(slot).length; }
  [[nodiscard]] std::span<const int32_t> pages(int slot) const { return slots_.at(slot).pages; }
  // The pages that `slot` would have to take for `tokens` more.
  [[nodiscard]] int pages_wanted(int slot, int tokens) const;

  // Returns the slot of a new, empty sequence. Fails if none is free.
  int open();
  void close(int slot);
  // Takes or gives back pages to hold `length` tokens. Fails, changing nothing, if too few are
  // free.
  void resize(int slot, int new_length);

 private:
  struct Slot {
    int length = 0;
    std::vector<int32_t> pages;
  };

  std::vector<Slot> slots_;
  // Stacks, so that memory which has been touched is used again first.
  std::vector<int32_t> free_slots_;
  std::vector<int32_t> free_pages_;
};

}  // namespace sloop
