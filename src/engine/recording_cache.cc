#include "engine/recording_cache.h"

#include <algorithm>

namespace sloop {

void RecordingCache::run(const Key& key, const std::function<void()>& work) {
  const BatchShape& shape = key.shape;
  // Steps with uneven drafts seldom have the same shape twice.
  const bool uneven = shape.tentative && shape.rows != shape.segments * shape.longest_segment;
  if (mode_ == GraphMode::off || uneven ||
      (mode_ == GraphMode::decode && shape.role == RowRole::prompt)) {
    work();
  } else {
    find(key, work)();
  }
}

const Recording& RecordingCache::find(const Key& key, const std::function<void()>& work) {
  const bool lasts = key.shape.role == RowRole::generated && !key.shape.tentative;
  std::map<Key, Entry>& entries = lasts ? lasting_entries_ : recent_entries_;
  auto entry = entries.find(key);
  if (entry == entries.end()) {
    if (!lasts && entries.size() == kRecentCapacity) {
      const auto last_use = [](const auto& item) { return item.second.last_use; };
      entries.erase(std::ranges::min_element(entries, {}, last_use));
    }
    entry = entries.emplace(key, Entry{.recording = backend_.record(work)}).first;
  }
  entry->second.last_use = ++uses_;
  return entry->second.recording;
}

}  // namespace sloop
