#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "engine/cache_store.h"
#include "engine/store/cache_folder.h"

namespace sloop {

struct DiskOptions {
  Digest fingerprint{};
  size_t most_bytes = 0;  // For the whole folder, whoever wrote its entries.
  // Blobs that come while this much waits for the disk are dropped.
  size_t most_waiting_bytes = size_t{512} << 20;
  // Called at most once, on the tier's own thread, when a fault ends the writing.
  std::function<void(const std::string& cause)> on_stopped;
};

// Blobs in files, which a thread of its own writes.
class DiskTier final : public CacheStore {
 public:
  DiskTier(CacheFolder folder, DiskOptions options);
  // Drops what still waits for the disk.
  ~DiskTier() override;

  // False once the writing has stopped. What was written before is still read.
  [[nodiscard]] bool persistent() const override;
  // Counts as a use of the blob.
  [[nodiscard]] bool contains(const CacheKey& key) const override;
  void put(const CacheKey& key, Blob blob) override;
  void put(const CacheKey& key, std::shared_ptr<const Blob> blob);
  std::shared_ptr<const Blob> get(const CacheKey& key) override;
  bool flush(std::chrono::milliseconds limit) override;

 private:
  void write_until_closed();
  void write(const CacheKey& key, const Blob& blob);
  void make_room(size_t bytes);
  void record_uses();
  void stop_writing(const std::string& cause);

  const CacheFolder folder_;
  const DiskOptions options_;
  size_t room_bytes_ = 0;  // What the writer may add before it looks at the folder again.

  mutable std::mutex mutex_;  // Guards what follows. Never held while a disk is waited for.
  std::condition_variable changed_;
  std::set<CacheKey> written_;
  mutable std::set<CacheKey> used_;  // Their files do not show it yet.
  std::map<CacheKey, std::shared_ptr<const Blob>> waiting_;
  std::deque<CacheKey> order_;  // Of waiting_.
  size_t waiting_bytes_ = 0;
  bool stopped_ = false;
  bool closed_ = false;

  std::thread writer_;
};

}  // namespace sloop
