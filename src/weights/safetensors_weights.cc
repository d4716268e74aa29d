#include "weights/safetensors_weights.h"

#include <fmt/format.h>

#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/json_file.h"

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

SafetensorsWeights::SafetensorsWeights(std::filesystem::path folder) : folder_(std::move(folder)) {
  if (is_listed(folder_ / kSingleFile)) {
    for (const auto& [name, tensor] : open_shard(kSingleFile).tensors()) {
      tensors_[name] = {.tensor = &tensor, .shard = kSingleFile};
    }
  } else if (is_listed(folder_ / kIndexFile)) {
    read_index(folder_ / kIndexFile);
  } else {
    fail("{} has no weights that Sloop reads: neither {} nor {}", folder_.string(), kSingleFile,
         kIndexFile);
  }
}

const SafetensorsFile& SafetensorsWeights::open_shard(const std::string& name) {
  return shards_.try_emplace(name, folder_ / name).first->second;
}

void SafetensorsWeights::read_index(const std::filesystem::path& path) {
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

const StoredTensor& SafetensorsWeights::find(const std::string& name, const Shape& shape) const {
  const auto place = tensors_.find(name);
  if (place == tensors_.end()) {
    fail("{} has no tensor {}, which its config calls for", folder_.string(), name);
  }
  const StoredTensor& tensor = *place->second.tensor;
  const std::string path = (folder_ / place->second.shard).string();
  if (!tensor.type) {
    fail("{}: tensor {} is {}; Sloop reads BF16, F16 and F32, and no quantised checkpoints yet",
         path, name, printable(tensor.dtype));
  }
  if (tensor.shape != shape) {
    fail("{}: tensor {} has shape [{:.200}], but the config implies [{}]", path, name,
         fmt::to_string(fmt::join(tensor.shape, ", ")), fmt::join(shape, ", "));
  }
  return tensor;
}

bool SafetensorsWeights::differ(const std::string& first, const std::string& second) const {
  if (first == second || !has(first) || !has(second)) {
    return false;
  }
  const auto left = tensors_.at(first).tensor->bytes;
  const auto right = tensors_.at(second).tensor->bytes;
  const bool equal =
      left.size() == right.size() && std::memcmp(left.data(), right.data(), left.size()) == 0;
  drop_pages();
  return !equal;
}

MatrixPart SafetensorsWeights::matrix(const std::string& name, int rows, int columns) const {
  const StoredTensor& tensor = find(name, {rows, columns});
  return {.rows = rows, .data = tensor.bytes.data(), .type = *tensor.type};
}

MatrixPart SafetensorsWeights::stacked(const std::string& name, int count, int rows,
                                       int columns) const {
  const StoredTensor& tensor = find(name, {count, rows, columns});
  return {.rows = count * rows, .data = tensor.bytes.data(), .type = *tensor.type};
}

std::vector<float> SafetensorsWeights::values(const std::string& name, const Shape& shape,
                                              Distribution /*random*/) const {
  const StoredTensor& tensor = find(name, shape);
  std::vector<float> values(tensor.bytes.size() / scalar_bytes(*tensor.type));
  load_scalars(tensor.bytes.data(), *tensor.type, values);
  return values;
}

std::vector<std::filesystem::path> SafetensorsWeights::files() const {
  std::vector<std::filesystem::path> paths;
  for (const auto& [name, shard] : shards_) {
    paths.push_back(folder_ / name);
  }
  if (!shards_.contains(kSingleFile)) {
    paths.push_back(folder_ / kIndexFile);
  }
  return paths;
}

void SafetensorsWeights::drop_pages() const {
  for (const auto& [name, shard] : shards_) {
    shard.drop_pages();
  }
}

}  // namespace sloop
