#include "engine/recording_cache.h"

#include <algorithm>

namespace sloop {

const Recording& RecordingCache::find(const Key& key, const std::function<void()>& work) {
  const bool prompt = key.shape.role == RowRole::prompt;
  std::map<Key, Entry>& entries = prompt ? prompt_entries_ : generated_entries_;
  auto entry = entries.find(key);
  if (entry == entries.end()) {
    if (prompt && entries.size() == kPromptCapacity) {
      const auto last_use = [](const auto& item) { return item.second.last_use; };
      entries.erase(std::ranges::min_element(entries, {}, last_use));
    }
    entry = entries.emplace(key, Entry{.recording = backend_.record(work)}).first;
  }
  entry->second.last_use = ++uses_;
  return entry->second.recording;
}

}  // namespace sloop
