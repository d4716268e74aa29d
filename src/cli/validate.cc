#include <fmt/core.h>

#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/printable.h"
#include "cli/commands.h"
#include "cli/console/long_progress.h"
#include "hub/content_hash.h"
#include "hub/resolve.h"
#include "weights/checkpoint.h"
#include "weights/package/reader.h"

namespace sloop::cli {
namespace {

namespace fs = std::filesystem;

fs::path find_local_files(const std::string& name) {
  hub::Settings settings = hub::Settings::from_environment();
  settings.offline = true;
  try {
    return hub::resolve(name, {.text = true, .weights = true}, settings, {});
  } catch (const Error&) {
    fail(
        "{} is no local path, and no model that is whole in the cache {}; sloop pull downloads one",
        name, settings.cache.string());
  }
}

std::string check_package(const fs::path& folder) {
  LongProgress progress("checking");
  const package::Manifest manifest =
      package::verify(folder, [&](double done) { progress.show(done); });
  const package::Recipe& recipe = manifest.recipe;
  return fmt::format("all {} files have their checksums; {} made it from {}{} (weights {})",
                     manifest.files.size() + 1, printable(recipe.program),
                     recipe.random_weights ? "random weights for " : "", printable(recipe.source),
                     printable(recipe.weights));
}

// Only the hub's cache has checksums for a model that is no package.
std::string check_downloads(const fs::path& source, const Model& model) {
  const std::vector<fs::path> weights = model.weight_files();
  std::set<fs::path> files(weights.begin(), weights.end());
  if (fs::is_directory(source)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(source)) {
      if (entry.is_regular_file()) {
        files.insert(entry.path());
      }
    }
  }
  int checked = 0;
  for (const fs::path& path : files) {
    LongProgress progress("checking " + path.filename().string());
    const std::optional<bool> matches =
        hub::matches_its_blob_name(path, [&](double done) { progress.show(done); });
    if (matches == false) {
      fail("{} is damaged: its checksum is not the hub's. Remove {}, and pull the model again",
           path.string(), fs::canonical(path).string());
    }
    checked += matches ? 1 : 0;
  }
  return checked == 0 ? "its files have no checksums to compare"
                      : fmt::format("{} of {} files have the hub's checksums, and none differs",
                                    checked, files.size());
}

}  // namespace

void validate(const std::string& name) {
  const fs::path source = find_local_files(name);
  const bool is_package = package::is_package(source);
  // Damage comes first, since it would explain any other fault.
  std::string checksums = is_package ? check_package(source) : "";

  const std::unique_ptr<Backend> backend = make_backend({.device = "cpu", .threads = 1});
  const Model model(*backend, {.source = source, .drafter = DrafterChoice::automatic});
  if (!is_package) {
    checksums = check_downloads(source, model);
  }
  // A package lacks nothing that its source had.
  if (!is_package || model.checkpoint()->has("tokenizer.json")) {
    ChatFormat::load(source);
  }
  write_result(fmt::format("{} is a complete {} {}: {}\n", name, model.info().family,
                           is_package ? "package" : "checkpoint", checksums));
}

}  // namespace sloop::cli
