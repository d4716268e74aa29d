#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "weights/safetensors.h"

namespace sloop {

// The tensors of a Hugging Face folder: model.safetensors, or the shards that its index names.
class SafetensorsFolder {
 public:
  // Checks every shard's header, and reads none of the data.
  explicit SafetensorsFolder(std::filesystem::path folder);
  SafetensorsFolder(const SafetensorsFolder&) = delete;
  SafetensorsFolder& operator=(const SafetensorsFolder&) = delete;

  // Whether it has either file.
  static bool is_in(const std::filesystem::path& folder);

  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }
  // These fail, naming the tensor, if it is missing or has another shape.
  [[nodiscard]] const StoredTensor& find(const std::string& name) const;
  [[nodiscard]] const StoredTensor& find(const std::string& name, const Shape& shape) const;
  // Fails with "SHARD: tensor NAME REASON".
  [[noreturn]] void refuse(const std::string& name, std::string_view reason) const;

  [[nodiscard]] std::vector<std::filesystem::path> files() const;
  void drop_pages() const;

 private:
  struct Place {
    const StoredTensor* tensor = nullptr;
    std::string shard;
  };

  const SafetensorsFile& open_shard(const std::string& name);
  void read_index(const std::filesystem::path& path);

  std::filesystem::path folder_;
  std::map<std::string, SafetensorsFile> shards_;
  std::map<std::string, Place> tensors_;
};

}  // namespace sloop
