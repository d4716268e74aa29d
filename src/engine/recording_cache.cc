#include "engine/recording_cache.h"

#include <algorithm>

namespace sloop {

void RecordingCache::replay(const Key& key, const std::function<void()>& work) {
  auto entry = entries_.find(key);
  if (entry == entries_.end()) {
    if (entries_.size() == kCapacity) {
      const auto last_use = [](const auto& item) { return item.second.last_use; };
      entries_.erase(std::ranges::min_element(entries_, {}, last_use));
    }
    entry = entries_.emplace(key, Entry{.recording = backend_.record(work)}).first;
  }
  entry->second.last_use = ++uses_;
  entry->second.recording();
}

}  // namespace sloop
