#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace sloop {

// A hash table of fixed capacity in one array. A vocabulary is a quarter of a million entries, for
// each of which std::unordered_map would allocate a node at every start.
template <typename Key, typename Mapped>
class FlatMap {
 public:
  // It must never be given more than `capacity` keys.
  explicit FlatMap(size_t capacity = 0) : slots_(std::bit_ceil(capacity + capacity / 2 + 1)) {}

  void set(Key key, Mapped mapped) { slots_[slot_of(key)] = {key, mapped}; }
  const std::optional<Mapped>& find(Key key) const { return slots_[slot_of(key)].mapped; }

 private:
  struct Slot {
    Key key{};
    std::optional<Mapped> mapped;
  };

  size_t slot_of(Key key) const {
    const size_t mask = slots_.size() - 1;
    // The standard hash of an integer is the integer, so spread it by the golden ratio.
    size_t slot = (std::hash<Key>()(key) * 0x9E3779B97F4A7C15) >> 36 & mask;
    while (slots_[slot].mapped && slots_[slot].key != key) {
      slot = (slot + 1) & mask;
    }
    return slot;
  }

  std::vector<Slot> slots_;
};

}  // namespace sloop
