#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>

#include "ops/backend.h"

namespace sloop {

// The recordings of every kind of generated step, which are few, and of the kinds of prompt step
// that ran most recently.
class RecordingCache {
 public:
  struct Key {
    BatchShape shape;
    bool samples = false;

    auto operator<=>(const Key&) const = default;
  };

  static constexpr size_t kPromptCapacity = 128;

  explicit RecordingCache(Backend& backend) : backend_(backend) {}

  // The recording for `key`, which is made from `work` if there is none.
  const Recording& find(const Key& key, const std::function<void()>& work);

 private:
  struct Entry {
    Recording recording;
    uint64_t last_use = 0;
  };

  Backend& backend_;
  std::map<Key, Entry> prompt_entries_;
  std::map<Key, Entry> generated_entries_;
  uint64_t uses_ = 0;
};

}  // namespace sloop
