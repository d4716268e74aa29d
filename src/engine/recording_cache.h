#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>

#include "ops/backend.h"

namespace sloop {

// The recordings of the kinds of step that ran most recently.
class RecordingCache {
 public:
  struct Key {
    BatchShape shape;
    bool samples = false;

    auto operator<=>(const Key&) const = default;
  };

  // Enough for a decode step at every batch size up to 128, and as many prompt steps.
  static constexpr size_t kCapacity = 256;

  explicit RecordingCache(Backend& backend) : backend_(backend) {}

  // Runs the recording for `key`, which is made from `work` if there is none.
  void replay(const Key& key, const std::function<void()>& work);

 private:
  struct Entry {
    Recording recording;
    uint64_t last_use = 0;
  };

  Backend& backend_;
  std::map<Key, Entry> entries_;
  uint64_t uses_ = 0;
};

}  // namespace sloop
