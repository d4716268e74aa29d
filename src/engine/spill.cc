#include "engine/spill.h"

#include <algorithm>
#include <new>

namespace sloop {
namespace {

constexpr double kContendedShare = 0.02;
// Unused time adds up to this much, so that a prefix can leave whole.
constexpr double kBurstSeconds = 0.25;

// A page and the state at its end are known by the same tokens.
CacheKey blob_key(CacheUnit unit, CacheKey key) {
  key.back() ^= unit == CacheUnit::state ? 1 : 0;
  return key;
}

}  // namespace

bool Spill::contains(CacheUnit unit, const CacheKey& key) const {
  return store_ && store_->contains(blob_key(unit, key));
}

void Spill::offer(CacheUnit unit, const CacheKey& key, int index) {
  if (!contended_) {
    save(unit, key, index);
  } else if (const double start = clock_(); start >= paid_until_) {
    save(unit, key, index);
    paid_until_ = std::max(paid_until_, start - kBurstSeconds / kContendedShare) +
                  (clock_() - start) / kContendedShare;
  }
}

void Spill::save(CacheUnit unit, const CacheKey& key, int index) {
  if (!store_ || contains(unit, key)) {
    return;
  }
  try {
    store_->put(blob_key(unit, key), executor_.read(unit, index));
  } catch (const std::bad_alloc&) {
    // A cache may forget.
  }
}

bool Spill::load(CacheUnit unit, const CacheKey& key, int index) {
  const std::shared_ptr<const Blob> blob = store_ ? store_->get(blob_key(unit, key)) : nullptr;
  if (!blob || blob->size() != executor_.unit_bytes(unit)) {
    return false;
  }
  executor_.write(unit, index, *blob);
  return true;
}

bool Spill::flush(const std::function<bool()>& stop) {
  while (!stop()) {
    if (store_->flush(std::chrono::milliseconds(2))) {
      return true;
    }
  }
  return false;
}

}  // namespace sloop
