#include "engine/recording_cache.h"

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
  return (lasts ? lasting_ : recent_).find(backend_, key, work);
}

}  // namespace sloop
