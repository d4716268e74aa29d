#include "hub/snapshot.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "hub/partial_file.h"

namespace sloop::hub {
namespace {

constexpr uint64_t kPreviewBytes = uint64_t{32} << 20;

}  // namespace

Snapshot::Snapshot(const RepositoryName& repository, bool refresh, const Settings& settings,
                   const Observer& observer)
    : revision_(repository.revision),
      refresh_(refresh),
      settings_(settings),
      observer_(observer),
      cache_(settings.cache, repository.name),
      client_(settings, repository.name, observer),
      commit_(cache_.commit_of(revision_).value_or("")),
      is_settled_(!refresh && !commit_.empty()) {}

bool Snapshot::is_cached(const std::string& path) const {
  return !commit_.empty() && cache_.has(commit_, path);
}

std::vector<std::string> Snapshot::cached_files() const {
  return commit_.empty() ? std::vector<std::string>() : cache_.files_in(commit_);
}

void Snapshot::settle(const std::string& commit) {
  if (!std::exchange(is_settled_, true)) {
    commit_ = commit;
  }
}

Client& Snapshot::client(const std::string& wanted) {
  if (settings_.offline) {
    fail("the cache {} lacks its {}, and HF_HUB_OFFLINE is set", settings_.cache.string(), wanted);
  }
  return client_;
}

bool Snapshot::exists(const std::string& path) {
  if (is_settled_) {
    if (is_cached(path)) {
      return true;
    }
    if (const auto paths = cache_.listing(commit_)) {
      return std::ranges::count(*paths, path) > 0;
    }
  }
  const std::optional<RemoteFile> file = client(path).describe(target(), path);
  if (file) {
    settle(file->commit);
  }
  return file.has_value();
}

std::vector<std::string> Snapshot::list() {
  if (auto paths = is_settled_ ? cache_.listing(commit_) : std::nullopt) {
    return *std::move(paths);
  }
  const std::optional<Listing> listing = client("list of files").list(target());
  if (!listing) {
    return {};
  }
  settle(listing->commit);
  cache_.set_listing(commit_, listing->paths);
  return listing->paths;
}

void Snapshot::fetch(const std::vector<WantedFile>& wanted) {
  std::vector<RemoteFile> files;
  for (const auto& [path, required] : wanted) {
    if (!refresh_ && (is_cached(path) || (!required && cache_.is_absent(commit_, path)))) {
      continue;
    }
    if (std::optional<RemoteFile> file = client(path).describe(commit_, path)) {
      file->commit = commit_;
      files.push_back(std::move(*file));
    } else if (required) {
      fail("it has no file {} at commit {}", path, commit_);
    } else {
      cache_.mark_absent(commit_, path);
    }
  }
  if (!files.empty()) {
    store_all(files);
  }
}

void Snapshot::finish() const {
  if (!is_commit(revision_)) {
    cache_.set_commit(revision_, commit_);
  }
}

void Snapshot::store_all(const std::vector<RemoteFile>& files) {
  uint64_t total = 0;
  uint64_t done = 0;
  for (const RemoteFile& file : files) {
    total += file.bytes;
    done += cache_.stored_bytes(file);
  }
  cache_.check_space(total - done);
  for (const RemoteFile& file : files) {
    const uint64_t others = done - std::min(done, cache_.stored_bytes(file));
    store(file, [&](uint64_t bytes) { observer_.progress(file.path, others + bytes, total); });
    done = others + file.bytes;
  }
}

void Snapshot::store(const RemoteFile& file, const std::function<void(uint64_t)>& report) {
  bool waited = false;
  const RepositoryCache::Lock lock = cache_.lock(file, [&] {
    if (!std::exchange(waited, true)) {
      observer_.notice(fmt::format("waiting for another download of {}", file.path));
    }
    report(cache_.stored_bytes(file));
  });
  if (!cache_.has_blob(file)) {
    report(cache_.stored_bytes(file));
    PartialFile partial(cache_.partial_blob(file), file);
    bool previewed = false;
    client_.download(file, partial, [&] {
      report(partial.bytes());
      if (partial.bytes() >= std::min(kPreviewBytes, file.bytes) &&
          !std::exchange(previewed, true)) {
        observer_.preview(file.path, cache_.partial_blob(file));
      }
    });
    partial.move_to(cache_.blob(file));
  }
  cache_.link(file);
}

}  // namespace sloop::hub
