#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "weights/safetensors.h"
#include "weights/weight_source.h"

namespace sloop {

// A Hugging Face folder: model.safetensors, or the shards that its index names.
class SafetensorsWeights final : public WeightSource {
 public:
  // Checks every shard's header, and reads none of the data.
  explicit SafetensorsWeights(std::filesystem::path folder);

  [[nodiscard]] bool has(const std::string& name) const override { return tensors_.contains(name); }
  [[nodiscard]] bool differ(const std::string& first, const std::string& second) const override;
  [[nodiscard]] MatrixPart matrix(const std::string& name, int rows, int columns) const override;
  [[nodiscard]] MatrixPart stacked(const std::string& name, int count, int rows,
                                   int columns) const override;
  [[nodiscard]] std::vector<float> values(const std::string& name, const Shape& shape,
                                          Distribution random) const override;
  [[nodiscard]] std::vector<std::filesystem::path> files() const override;
  void drop_pages() const override;

 private:
  struct Place {
    const StoredTensor* tensor = nullptr;
    std::string shard;
  };

  const SafetensorsFile& open_shard(const std::string& name);
  void read_index(const std::filesystem::path& path);
  [[nodiscard]] const StoredTensor& find(const std::string& name, const Shape& shape) const;

  std::filesystem::path folder_;
  std::map<std::string, SafetensorsFile> shards_;
  std::map<std::string, Place> tensors_;
};

}  // namespace sloop
