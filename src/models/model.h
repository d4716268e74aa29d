#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/load_progress.h"
#include "models/network.h"
#include "ops/backend.h"

namespace sloop {

class Checkpoint;

struct ModelOptions {
  // A checkpoint's path. With random weights, also a config file or a built-in shape.
  std::string source;
  bool random_weights = false;
  std::optional<WeightFormat> format;  // Empty: chosen by the model's size.
};

struct ModelInfo {
  std::string family;
  WeightFormat format = WeightFormat::bf16;  // Of the projections.
  int64_t parameters = 0;
  int vocabulary = 0;
  int context_tokens = 0;
  int widest_input = 0;  // The most columns of any matrix.
  size_t weight_bytes = 0;
  size_t step_weight_bytes = 0;  // Those that every step reads.
  std::vector<CacheGeometry> caches;
};

// A model of any family on one back end, which must outlive it.
class Model {
 public:
  // Checks the config, the files and every tensor's shape. It is quick, and loads nothing.
  Model(Backend& backend, const ModelOptions& options);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  [[nodiscard]] Backend& backend() const { return backend_; }
  [[nodiscard]] const ModelInfo& info() const { return info_; }
  // Null for a built-in shape or a bare config file.
  [[nodiscard]] const Checkpoint* checkpoint() const;
  // Together they say which model this is. Random weights have no files.
  [[nodiscard]] std::string config_text() const;
  [[nodiscard]] std::vector<std::filesystem::path> weight_files() const;
  [[nodiscard]] Workload workload(const BatchLimits& limits) const;
  // The logits included.
  [[nodiscard]] size_t activation_bytes(const BatchLimits& limits) const;

  // Quantises the weights into the back end and allocates activations. The rest needs this first.
  void load(const BatchLimits& limits, const LoadProgress& progress);

  // Appends the batch to the caches, and writes a row of logits() for each of its outputs.
  void forward(const Batch& batch, const Caches& caches) const;
  // F32 [the limit on outputs, vocabulary].
  [[nodiscard]] Tensor logits() const;

 private:
  struct Parts;

  Backend& backend_;
  ModelInfo info_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace sloop
