#include "weights/safetensors_folder.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/json_file.h"
#include "base/printable.h"

namespace sloop {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

// A link counts even if it leads nowhere, so that opening it reports the real fault.
bool is_listed(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

}  // namespace

SafetensorsFolder::SafetensorsFolder(std::filesystem::path folder) : folder_(std::move(folder)) {
  if (is_listed(folder_ / kSingleFile)) {
    for (const auto& [name, tensor] : open_shard(kSingleFile).tensors()) {
      tensors_[name] = {.tensor = &tensor, .shard = kSingleFile};
    }
  } else if (is_listed(folder_ / kIndexFile)) {
    read_index(folder_ / kIndexFile);
  } else {
    fail("{} has no weights that Sloop reads: no {}, {} or GGUF file", folder_.string(),
         kSingleFile, kIndexFile);
  }
}

bool SafetensorsFolder::is_in(const std::filesystem::path& folder) {
  return is_listed(folder / kSingleFile) || is_listed(folder / kIndexFile);
}

const SafetensorsFile& SafetensorsFolder::open_shard(const std::string& name) {
  return shards_.try_emplace(name, folder_ / name).first->second;
}

void SafetensorsFolder::read_index(const std::filesystem::path& path) {
  const nlohmann::json index = read_json_file(path);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object()) {
    fail("{} has no weight_map", path.string());
  }
  for (const auto& [name, value] : weight_map->items()) {
    const std::string shard = value.is_string() ? value.get<std::string>() : "";
    if (shard.empty() || shard.find_first_of("/\n") != std::string::npos) {
      fail("{}: the shard of tensor {} must be the name of a file in the same folder",
           path.string(), printable(name));
    }
    const auto& stored = open_shard(shard).tensors();
    const auto tensor = stored.find(name);
    if (tensor == stored.end()) {
      fail("{} lacks tensor {}, which the index puts there", (folder_ / shard).string(),
           printable(name));
    }
    tensors_[name] = {.tensor = &tensor->second, .shard = shard};
  }
}

const StoredTensor& SafetensorsFolder::find(const std::string& name) const {
  const auto place = tensors_.find(name);
  if (place == tensors_.end()) {
    fail("{} has no tensor {}, which its config calls for", folder_.string(), name);
  }
  return *place->second.tensor;
}

const StoredTensor& SafetensorsFolder::find(const std::string& name, const Shape& shape) const {
  const StoredTensor& tensor = find(name);
  if (tensor.shape != shape) {
    refuse(name,
           fmt::format("has shape [{:.200}], but the config implies [{}]",
                       fmt::to_string(fmt::join(tensor.shape, ", ")), fmt::join(shape, ", ")));
  }
  return tensor;
}

void SafetensorsFolder::refuse(const std::string& name, std::string_view reason) const {
  fail("{}: tensor {} {}", (folder_ / tensors_.at(name).shard).string(), name, reason);
}

std::vector<std::filesystem::path> SafetensorsFolder::files() const {
  std::vector<std::filesystem::path> paths;
  for (const auto& [name, shard] : shards_) {
    paths.push_back(folder_ / name);
  }
  if (!shards_.contains(kSingleFile)) {
    paths.push_back(folder_ / kIndexFile);
  }
  return paths;
}

void SafetensorsFolder::drop_pages() const {
  for (const auto& [name, shard] : shards_) {
    shard.drop_pages();
  }
}

}  // namespace sloop
