#pragma once

#include <map>

#include "engine/cache_store.h"

namespace sloop::test {

// A store that keeps everything, and may be shared by one engine after another.
class MapStore : public CacheStore {
 public:
  [[nodiscard]] bool persistent() const override { return is_persistent; }
  [[nodiscard]] bool contains(const CacheKey& key) const override { return blobs.contains(key); }
  void put(const CacheKey& key, Blob blob) override {
    blobs[key] = std::make_shared<const Blob>(std::move(blob));
  }
  bool flush(std::chrono::milliseconds) override { return true; }

  std::shared_ptr<const Blob> get(const CacheKey& key) override {
    if (damage_interval > 0 && ++reads % damage_interval == 0) {
      blobs.erase(key);
    }
    return contains(key) ? blobs.at(key) : nullptr;
  }

  bool is_persistent = false;
  int damage_interval = 0;  // One in this many reads finds its blob damaged.
  int reads = 0;
  std::map<CacheKey, std::shared_ptr<const Blob>> blobs;
};

}  // namespace sloop::test
