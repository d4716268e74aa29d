#include "weights/package/small_files.h"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>

#include "base/error.h"
#include "weights/package/manifest.h"

namespace sloop::package {
namespace {

namespace fs = std::filesystem;

// A checkpoint that is no folder makes these when it is asked.
constexpr std::array kUsualNames = {
    "config.json",           "generation_config.json", "tokenizer.json",
    "tokenizer_config.json", "chat_template.jinja",    "additional_chat_templates/tool_use.jinja"};

bool is_wanted(const std::string& name) {
  constexpr std::array<std::string_view, 6> kEndings = {".json",  ".jinja", ".txt",
                                                        ".model", ".md",    ".safetensors"};
  const bool stands_for_weights = name == kManifestFile || name.ends_with(".index.json") ||
                                  (name.starts_with("model") && name.ends_with(".safetensors"));
  const bool has_ending =
      std::ranges::any_of(kEndings, [&](auto ending) { return name.ends_with(ending); });
  return (has_ending || name == "LICENSE" || name == "NOTICE") && !stands_for_weights &&
         name.find('\n') == std::string::npos;
}

// In a folder and those directly in it, but for hidden ones and packages.
std::set<std::string> wanted_names_in(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code unreadable;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied,
                                         unreadable);
  for (; entry != fs::recursive_directory_iterator(); entry.increment(unreadable)) {
    const fs::path& path = entry->path();
    const bool hidden = path.filename().string().starts_with('.');
    if (hidden || entry.depth() > 0 || is_package(path)) {
      entry.disable_recursion_pending();
    }
    const std::string name = path.lexically_relative(folder);
    if (!hidden && entry->is_regular_file(unreadable) && is_wanted(name)) {
      names.insert(name);
    }
  }
  return names;
}

}  // namespace

SmallFiles read_small_files(const Checkpoint& checkpoint, const WeightSource& weights) {
  SmallFiles files;
  for (const char* name : kUsualNames) {
    if (checkpoint.has(name)) {
      files.contents[name] = checkpoint.read(name);
    }
  }
  const fs::path config = checkpoint.origin("config.json");
  if (std::error_code ignored; !fs::exists(config, ignored)) {
    return files;
  }
  std::set<std::string> names = wanted_names_in(config.parent_path());
  for (const fs::path& shard : weights.files()) {
    names.erase(shard.lexically_relative(config.parent_path()));
  }
  for (const std::string& name : names) {
    try {
      if (!files.contents.contains(name)) {
        files.contents.emplace(name, checkpoint.read(name));
      }
    } catch (const Error& error) {
      files.left_out.emplace_back(error.what());
    }
  }
  return files;
}

}  // namespace sloop::package
