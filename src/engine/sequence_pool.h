#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace sloop {

// Which sequence slots are in use, and which pages of keys and values each holds. Plain
// bookkeeping: a page's number means the same in every layer.
//
// A page is free once it has no user and is not cached. Only full pages are shared, so nothing
// writes to one that another reads.
class SequencePool {
 public:
  SequencePool(int slots, int pages);

  [[nodiscard]] int free_slots() const { return static_cast<int>(free_slots_.size()); }
  [[nodiscard]] int free_pages() const { return static_cast<int>(free_pages_.size()); }
  // Those that only the prefix cache keeps.
  [[nodiscard]] int idle_pages() const { return idle_pages_; }
  [[nodiscard]] int users(int32_t page) const { return pages_.at(page).users; }
  [[nodiscard]] int length(int slot) const { return slots_.at(slot).length; }
  [[nodiscard]] std::span<const int32_t> pages(int slot) const { return slots_.at(slot).pages; }
  // The pages that `slot` would have to take for `tokens` more.
  [[nodiscard]] int pages_wanted(int slot, int tokens) const;

  // Returns the slot of a new, empty sequence. Fails if none is free.
  int open();
  void close(int slot);
  // Gives back all of a sequence's pages.
  void clear(int slot);
  // Takes the pages for `tokens` more. Fails, changing nothing, if too few are free.
  void reserve(int slot, int tokens);
  // The same, and adds the tokens to the length.
  void extend(int slot, int tokens);
  // Takes tokens off the length. Their pages stay reserved.
  void shorten(int slot, int tokens) { slots_.at(slot).length -= tokens; }
  // Makes a page that is not free the sequence's next.
  void share(int slot, int32_t page);

  // For a user that is not a sequence.
  void hold(int32_t page) { update(page, 1, pages_.at(page).cached); }
  void release(int32_t page) { update(page, -1, pages_.at(page).cached); }
  void set_cached(int32_t page, bool cached) { update(page, 0, cached); }

 private:
  struct Slot {
    int length = 0;
    std::vector<int32_t> pages;
  };

  struct Page {
    int users = 0;
    bool cached = false;

    [[nodiscard]] bool idle() const { return users == 0 && cached; }
  };

  void update(int32_t page, int more_users, bool cached);

  std::vector<Slot> slots_;
  std::vector<Page> pages_;
  // Stacks, so that memory which has been touched is used again first.
  std::vector<int32_t> free_slots_;
  std::vector<int32_t> free_pages_;
  int idle_pages_ = 0;
};

}  // namespace sloop
