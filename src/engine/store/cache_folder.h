#pragma once

// The files of the disk cache. docs/cache-storage.md gives their format.

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "engine/cache_store.h"
#include "engine/store/digest.h"

namespace sloop {

struct EntryName {
  Digest fingerprint{};
  CacheKey key{};

  bool operator==(const EntryName&) const = default;
};

// Any number of threads and processes may use one folder at once, and may die at any moment.
class CacheFolder {
 public:
  // Makes a folder in `parent` that only this user can enter, or fails.
  explicit CacheFolder(const std::filesystem::path& parent);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // What a blob's file takes on a disk.
  static size_t footprint(size_t blob_bytes);

  // Null unless the file is whole and is this entry's. Any other is removed.
  [[nodiscard]] std::shared_ptr<const Blob> read(const EntryName& name) const;
  // The entry appears whole or not at all. Fails if the disk does.
  void write(const EntryName& name, std::span<const std::byte> blob) const;
  void mark_used(const EntryName& name) const;

  // Removes what dead writers left, then the least recently used entries of any fingerprint until
  // the rest fit, and returns the rest. Files with other names are neither counted nor removed.
  [[nodiscard]] std::vector<EntryName> trim(size_t most_bytes) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(const EntryName& name) const;

  std::filesystem::path path_;
};

}  // namespace sloop
