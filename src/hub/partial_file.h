#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

#include "hub/content_hash.h"
#include "hub/repository.h"

namespace sloop::hub {

// The start of a remote file, on disk, with its running hash. Nothing is buffered, so the process
// may end at any moment and lose nothing.
class PartialFile {
 public:
  // Takes up what an earlier download left at `path`.
  PartialFile(std::filesystem::path path, RemoteFile remote);

  [[nodiscard]] uint64_t bytes() const { return bytes_; }
  void append(std::string_view data);
  void clear();
  // Call once, when all bytes are there. An ETag that is no known hash cannot disagree.
  [[nodiscard]] bool matches_etag();
  // Flushes the file to the disk and gives it its final name.
  void move_to(const std::filesystem::path& destination);

 private:
  std::filesystem::path path_;
  RemoteFile remote_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  ContentHash hash_;
  uint64_t bytes_ = 0;
};

}  // namespace sloop::hub
