#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace sloop {

// A SHA-256 digest of the tokens behind a blob. It says nothing of the weights or the settings.
using CacheKey = std::array<uint8_t, 32>;

// One page of keys and values, or one recurrent state, through all layers.
using Blob = std::vector<std::byte>;

// The tiers of the prefix cache below the device, for one model with one set of settings. A store
// may forget any blob at any time, and never returns other bytes than it was given. It reports no
// failure: that is a miss. Calls come from one thread at a time.
class CacheStore {
 public:
  CacheStore() = default;
  CacheStore(const CacheStore&) = delete;
  CacheStore& operator=(const CacheStore&) = delete;
  virtual ~CacheStore() = default;

  // Whether blobs outlast the process.
  [[nodiscard]] virtual bool persistent() const = 0;

  // Neither of these waits for a disk.
  [[nodiscard]] virtual bool contains(const CacheKey& key) const = 0;
  virtual void put(const CacheKey& key, Blob blob) = 0;

  // Null for a miss, after which contains() is false too.
  virtual std::shared_ptr<const Blob> get(const CacheKey& key) = 0;

  // Waits until every blob so far is as durable as it will get. False if the time ran out first.
  virtual bool flush(std::chrono::milliseconds limit) = 0;
};

}  // namespace sloop
