#pragma once

#include <filesystem>
#include <string>

#include "weights/quantization_config.h"
#include "weights/safetensors_folder.h"
#include "weights/weight_source.h"

namespace sloop {

// The weights of a Hugging Face folder. A quantised matrix is NAME.weight here, whatever the
// tensors that hold it are called.
class SafetensorsWeights final : public WeightSource {
 public:
  explicit SafetensorsWeights(std::filesystem::path folder, QuantizationConfig quantization = {});

  [[nodiscard]] const SafetensorsFolder& tensors() const { return tensors_; }

  [[nodiscard]] bool has(const std::string& name) const override;
  [[nodiscard]] bool differ(const std::string& first, const std::string& second) const override;
  [[nodiscard]] MatrixPart matrix(const std::string& name, int rows, int columns) const override;
  [[nodiscard]] MatrixPart stacked(const std::string& name, int count, int rows,
                                   int columns) const override;
  [[nodiscard]] std::vector<float> values(const std::string& name, const Shape& shape,
                                          Distribution random) const override;
  [[nodiscard]] std::vector<std::filesystem::path> files() const override {
    return tensors_.files();
  }
  void drop_pages() const override { tensors_.drop_pages(); }

 private:
  [[nodiscard]] const StoredTensor& find_plain(const std::string& name, const Shape& shape) const;

  SafetensorsFolder tensors_;
  QuantizationConfig quantization_;
};

}  // namespace sloop
