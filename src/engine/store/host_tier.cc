#include "engine/store/host_tier.h"

#include <utility>

namespace sloop {

HostTier::HostTier(size_t most_bytes, std::unique_ptr<DiskTier> disk)
    : most_bytes_(most_bytes), disk_(std::move(disk)) {}

bool HostTier::persistent() const {
  return disk_ && disk_->persistent();
}

bool HostTier::contains(const CacheKey& key) const {
  return use(key) || (disk_ && disk_->contains(key));
}

void HostTier::put(const CacheKey& key, Blob blob) {
  if (use(key)) {
    return;
  }
  auto shared = std::make_shared<const Blob>(std::move(blob));
  if (disk_) {
    disk_->put(key, shared);
  }
  keep(key, std::move(shared));
}

std::shared_ptr<const Blob> HostTier::get(const CacheKey& key) {
  std::shared_ptr<const Blob> blob = use(key);
  if (!blob && disk_) {
    blob = disk_->get(key);
    if (blob) {
      keep(key, blob);
    }
  }
  return blob;
}

bool HostTier::flush(std::chrono::milliseconds limit) {
  return !disk_ || disk_->flush(limit);
}

// The disk hears of every use, so that it keeps what is used most, or gets it back.
std::shared_ptr<const Blob> HostTier::use(const CacheKey& key) const {
  const auto place = places_.find(key);
  if (place == places_.end()) {
    return nullptr;
  }
  entries_.splice(entries_.begin(), entries_, place->second);
  if (disk_) {
    disk_->put(key, entries_.front().blob);
  }
  return entries_.front().blob;
}

void HostTier::keep(const CacheKey& key, std::shared_ptr<const Blob> blob) {
  const size_t size = blob->size();
  if (size > most_bytes_) {
    return;
  }
  while (bytes_ + size > most_bytes_) {
    bytes_ -= entries_.back().blob->size();
    places_.erase(entries_.back().key);
    entries_.pop_back();
  }
  entries_.push_front({key, std::move(blob)});
  places_.emplace(key, entries_.begin());
  bytes_ += size;
}

}  // namespace sloop
