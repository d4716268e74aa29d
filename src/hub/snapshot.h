#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "hub/cache.h"
#include "hub/client.h"
#include "hub/repository.h"
#include "hub/settings.h"

namespace sloop::hub {

struct WantedFile {
  std::string path;
  bool required = true;
};

// One revision of a repository, as far as the cache has it, and the means to complete it.
class Snapshot {
 public:
  // With `refresh`, it moves to the revision's newest commit and looks at every file again.
  // Without, the hub is asked only for what the cache lacks.
  Snapshot(const RepositoryName& repository, bool refresh, const Settings& settings,
           const Observer& observer);

  [[nodiscard]] std::filesystem::path folder() const { return cache_.snapshot(commit_); }
  [[nodiscard]] bool is_cached(const std::string& path) const;
  [[nodiscard]] std::vector<std::string> cached_files() const;

  // One of these two settles the commit, and must come before fetch().
  bool exists(const std::string& path);
  // Empty if the hub gives no list.
  std::vector<std::string> list();

  void fetch(const std::vector<WantedFile>& wanted);

  // Points the revision at the commit. It comes last, so that the older commit still runs while an
  // update is unfinished.
  void finish() const;

 private:
  // What the hub is asked about.
  [[nodiscard]] const std::string& target() const { return is_settled_ ? commit_ : revision_; }
  void settle(const std::string& commit);
  Client& client(const std::string& wanted);
  void store_all(const std::vector<RemoteFile>& files);
  void store(const RemoteFile& file, const std::function<void(uint64_t)>& report);

  std::string revision_;
  bool refresh_;
  Settings settings_;
  Observer observer_;
  RepositoryCache cache_;
  Client client_;
  std::string commit_;  // Empty while it is unknown.
  bool is_settled_;
};

}  // namespace sloop::hub
