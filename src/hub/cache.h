#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/repository.h"

namespace sloop::hub {

bool is_commit(std::string_view text);
// Whether a path from outside is relative and stays inside the folder that it is joined to.
bool stays_inside(std::string_view path);

// One repository in the cache that huggingface_hub shares:
//   models--OWNER--NAME/blobs/ETAG[.incomplete]   a file's content
//                       snapshots/COMMIT/PATH     a link to it
//                       .no_exist/COMMIT/PATH     says that the commit has no such file
//                       refs/REVISION             holds a commit
//                       trees/COMMIT.json         lists a commit's files; Sloop only reads it
//                       listings/COMMIT           Sloop's own list of them, one a line
//   .locks/models--OWNER--NAME/ETAG.lock          held by the process that writes the blob
class RepositoryCache {
 public:
  using Lock = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  RepositoryCache(const std::filesystem::path& cache, std::string repository);

  [[nodiscard]] std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  [[nodiscard]] std::filesystem::path snapshot(const std::string& commit) const;
  [[nodiscard]] bool has(const std::string& commit, const std::string& path) const;
  [[nodiscard]] bool is_absent(const std::string& commit, const std::string& path) const;
  void mark_absent(const std::string& commit, const std::string& path) const;
  // Those that are in the cache, and all that the commit has.
  [[nodiscard]] std::vector<std::string> files_in(const std::string& commit) const;
  [[nodiscard]] std::optional<std::vector<std::string>> listing(const std::string& commit) const;
  void set_listing(const std::string& commit, const std::vector<std::string>& paths) const;

  [[nodiscard]] std::filesystem::path blob(const RemoteFile& file) const;
  [[nodiscard]] std::filesystem::path partial_blob(const RemoteFile& file) const;
  [[nodiscard]] bool has_blob(const RemoteFile& file) const;
  // How many bytes of it are on the disk, complete or not.
  [[nodiscard]] uint64_t stored_bytes(const RemoteFile& file) const;
  // Throws an Error with the numbers unless the disk can take this much more.
  void check_space(uint64_t bytes) const;
  // Calls `waiting` several times a second while another process has the lock.
  [[nodiscard]] Lock lock(const RemoteFile& file, const std::function<void()>& waiting) const;
  // Puts a finished blob into its snapshot.
  void link(const RemoteFile& file) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace sloop::hub
