#include "hub/resolve.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json_file.h"
#include "hub/cache.h"
#include "hub/client.h"
#include "hub/partial_file.h"

namespace sloop::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kSingleShard = "model.safetensors";
constexpr const char* kShardIndex = "model.safetensors.index.json";

struct WantedFile {
  std::string path;
  bool required = true;
};

std::vector<WantedFile> small_files(Parts parts) {
  std::vector<WantedFile> files = {{kConfig}, {"generation_config.json", false}};
  if (parts.text) {
    for (const char* path :
         {kTokenizer, "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
          "chat_template.json", "additional_chat_templates/tool_use.jinja"}) {
      files.push_back({path, false});
    }
  }
  return files;
}

std::vector<WantedFile> shards_in(const fs::path& index_path) {
  const nlohmann::json index = read_json_file(index_path);
  if (!index.contains("weight_map")) {
    fail("{} has no \"weight_map\"", index_path.string());
  }
  std::set<std::string> paths;
  for (const nlohmann::json& path : index["weight_map"]) {
    if (!path.is_string() || !stays_inside(path.get_ref<const std::string&>())) {
      fail("{} names a shard that is not a file of the repository", index_path.string());
    }
    paths.insert(path.get<std::string>());
  }
  std::vector<WantedFile> shards;
  shards.reserve(paths.size());
  for (const std::string& path : paths) {
    shards.push_back({path});
  }
  return shards;
}

bool is_name_part(std::string_view part) {
  return !part.empty() && part.front() != '.' && part.find("--") == std::string_view::npos &&
         std::ranges::all_of(part, [](unsigned char letter) {
           return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
         });
}

std::optional<RepositoryName> parse_name(const std::string& text) {
  const size_t at = text.find('@');
  RepositoryName repository{.name = text.substr(0, at)};
  if (at != std::string::npos) {
    repository.revision = text.substr(at + 1);
  }
  const std::string_view name = repository.name;
  const size_t slash = name.find('/');
  if (slash == std::string_view::npos || !is_name_part(name.substr(0, slash)) ||
      !is_name_part(name.substr(slash + 1)) || !stays_inside(repository.revision)) {
    return std::nullopt;
  }
  return repository;
}

// One revision of a repository, as far as the cache has it, and the means to complete it.
class Snapshot {
 public:
  Snapshot(const RepositoryName& repository, const Settings& settings, const Observer& observer)
      : revision_(repository.revision),
        settings_(settings),
        observer_(observer),
        cache_(settings.cache, repository.name),
        client_(settings, repository.name, observer),
        commit_(cache_.commit_of(revision_).value_or("")) {}

  [[nodiscard]] fs::path folder() const { return cache_.snapshot(commit_); }

  // Whether a model can run from the cache, though an optional file may be unaccounted for.
  [[nodiscard]] bool is_usable(Parts parts) const {
    if (!has(kConfig) || (parts.text && !has(kTokenizer))) {
      return false;
    }
    if (!parts.weights || has(kSingleShard)) {
      return true;
    }
    return has(kShardIndex) &&
           std::ranges::all_of(shards_in(folder() / kShardIndex),
                               [&](const WantedFile& shard) { return has(shard.path); });
  }

  // Adds what is missing. With `refresh`, moves to the revision's newest commit and looks at every
  // file again.
  void complete(Parts parts, bool refresh) {
    if (refresh || commit_.empty()) {
      const std::optional<RemoteFile> config = describe(revision_, kConfig);
      if (!config) {
        fail("{} has no such model or revision, or it has no {}", settings_.endpoint, kConfig);
      }
      commit_ = config->commit;
    }
    fetch(small_files(parts), refresh);
    if (parts.weights) {
      fetch_weights(refresh);
    }
    // Last, so that the older commit still runs while an update is unfinished.
    if (!is_commit(revision_)) {
      cache_.set_commit(revision_, commit_);
    }
  }

 private:
  [[nodiscard]] bool has(const std::string& path) const {
    return !commit_.empty() && cache_.has(commit_, path);
  }

  std::optional<RemoteFile> describe(const std::string& revision, const std::string& path) {
    if (settings_.offline) {
      fail("the cache {} lacks its {}, and HF_HUB_OFFLINE is set", settings_.cache.string(), path);
    }
    return client_.describe(revision, path);
  }

  void fetch_weights(bool refresh) {
    if (refresh || !has(kShardIndex)) {
      fetch({{kSingleShard, false}}, refresh);
    }
    if (has(kSingleShard)) {
      return;
    }
    fetch({{kShardIndex, false}}, refresh);
    if (!has(kShardIndex)) {
      fail("it has no safetensors weights: neither {} nor {}", kSingleShard, kShardIndex);
    }
    fetch(shards_in(folder() / kShardIndex), refresh);
  }

  void fetch(const std::vector<WantedFile>& wanted, bool refresh) {
    std::vector<RemoteFile> files;
    for (const auto& [path, required] : wanted) {
      if (!refresh && (has(path) || (!required && cache_.is_absent(commit_, path)))) {
        continue;
      }
      if (std::optional<RemoteFile> file = describe(commit_, path)) {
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

  void store_all(const std::vector<RemoteFile>& files) {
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

  void store(const RemoteFile& file, const std::function<void(uint64_t)>& report) {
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
      client_.download(file, partial, [&] { report(partial.bytes()); });
      partial.move_to(cache_.blob(file));
    }
    cache_.link(file);
  }

  std::string revision_;
  Settings settings_;
  Observer observer_;
  RepositoryCache cache_;
  Client client_;
  std::string commit_;  // Empty while it is unknown.
};

}  // namespace

fs::path resolve(const std::string& model, Parts parts, const Settings& settings,
                 const Observer& observer) {
  std::error_code problem;
  if (fs::exists(fs::status(model, problem))) {
    return model;
  }
  const std::optional<RepositoryName> repository = parse_name(model);
  if (!repository) {
    fail("cannot open \"{}\": {}; nor is it a hub name (OWNER/NAME)", model, problem.message());
  }
  Snapshot snapshot(*repository, settings, observer);
  const bool usable = snapshot.is_usable(parts);
  try {
    snapshot.complete(parts, /*refresh=*/false);
  } catch (const Error& error) {
    if (!usable) {
      fail("{} is not a local folder and cannot be downloaded: {}", model, error.what());
    }
    if (!settings.offline) {
      observer.notice(fmt::format("using {} as it is cached: {}", model, error.what()));
    }
  }
  return snapshot.folder();
}

fs::path pull(const std::string& name, const Settings& settings, const Observer& observer) {
  const std::optional<RepositoryName> repository = parse_name(name);
  if (!repository) {
    fail("\"{}\" is not a hub name; those look like OWNER/NAME or OWNER/NAME@REVISION", name);
  }
  constexpr Parts kAll{.text = true, .weights = true};
  Snapshot snapshot(*repository, settings, observer);
  try {
    if (!settings.offline || !snapshot.is_usable(kAll)) {
      snapshot.complete(kAll, /*refresh=*/!settings.offline);
    }
  } catch (const Error& error) {
    fail("cannot download {}: {}", name, error.what());
  }
  return snapshot.folder();
}

}  // namespace sloop::hub
