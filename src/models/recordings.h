#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>

#include "ops/backend.h"

namespace sloop {

// A runner's recordings, by whatever sets one series of ops apart from another.
template <typename Key>
class Recordings {
 public:
  // A client whose input keeps changing its shape must not fill the memory, so past `capacity` the
  // one that was used longest ago makes room.
  explicit Recordings(size_t capacity = 256) : capacity_(capacity) {}

  // `work` is as for Backend::record(), and is looked at only when the key is new.
  const Recording& find(Backend& backend, const Key& key, const std::function<void()>& work) {
    auto entry = entries_.find(key);
    if (entry == entries_.end()) {
      if (entries_.size() == capacity_) {
        const auto last_use = [](const auto& item) { return item.second.last_use; };
        entries_.erase(std::ranges::min_element(entries_, {}, last_use));
      }
      entry = entries_.emplace(key, Entry{.recording = backend.record(work)}).first;
    }
    entry->second.last_use = ++uses_;
    return entry->second.recording;
  }

  void play(Backend& backend, const Key& key, const std::function<void()>& work) {
    find(backend, key, work)();
  }

 private:
  struct Entry {
    Recording recording;
    uint64_t last_use = 0;
  };

  size_t capacity_;
  std::map<Key, Entry> entries_;
  uint64_t uses_ = 0;
};

}  // namespace sloop
