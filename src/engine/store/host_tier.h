#pragma once

#include <list>
#include <map>

#include "engine/cache_store.h"
#include "engine/store/disk_tier.h"

namespace sloop {

// The most recently used blobs in host memory. Every blob also goes to the disk, if there is one.
class HostTier final : public CacheStore {
 public:
  explicit HostTier(size_t most_bytes, std::unique_ptr<DiskTier> disk = {});

  [[nodiscard]] bool persistent() const override;
  // Counts as a use of the blob.
  [[nodiscard]] bool contains(const CacheKey& key) const override;
  void put(const CacheKey& key, Blob blob) override;
  std::shared_ptr<const Blob> get(const CacheKey& key) override;
  bool flush(std::chrono::milliseconds limit) override;

 private:
  struct Entry {
    CacheKey key;
    std::shared_ptr<const Blob> blob;
  };

  std::shared_ptr<const Blob> use(const CacheKey& key) const;
  void keep(const CacheKey& key, std::shared_ptr<const Blob> blob);

  size_t most_bytes_;
  std::unique_ptr<DiskTier> disk_;
  mutable std::list<Entry> entries_;  // The most recently used first.
  std::map<CacheKey, std::list<Entry>::iterator> places_;
  size_t bytes_ = 0;
};

}  // namespace sloop
