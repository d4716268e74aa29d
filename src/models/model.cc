#include "models/model.h"

#include <fmt/format.h>

#include <filesystem>

#include "base/error.h"
#include "base/json_file.h"
#include "models/config.h"
#include "models/loader.h"
#include "models/registry.h"
#include "models/shapes.h"
#include "models/survey.h"
#include "weights/checkpoint.h"
#include "weights/random_weights.h"

namespace sloop {
namespace {

Config open_config(const ModelOptions& options) {
  std::error_code ignored;
  const auto status = std::filesystem::status(options.source, ignored);
  if (is_directory(status)) {
    const auto path = std::filesystem::path(options.source) / "config.json";
    return {read_text_file(path), path.string()};
  }
  if (!options.random_weights) {
    fail("{} is not a folder; a model is a folder with config.json and safetensors files",
         options.source);
  }
  if (exists(status)) {
    return {read_text_file(options.source), options.source};
  }
  if (const std::optional<std::string> text = built_in_config(options.source)) {
    return {*text, options.source};
  }
  fail("{} is neither a config file, a folder nor a built-in shape ({})", options.source,
       fmt::join(built_in_shapes(), ", "));
}

std::unique_ptr<WeightSource> open_weights(const ModelOptions& options, const Config& config) {
  if (options.random_weights) {
    return std::make_unique<RandomWeights>();
  }
  refuse_quantised(config);
  return std::make_unique<Checkpoint>(options.source);
}

}  // namespace

struct Model::Parts {
  Parts(const Backend& backend, const ModelOptions& options)
      : config(open_config(options)),
        family(find_family(config)),
        weights(open_weights(options, config)),
        survey(*weights, backend) {}

  Config config;
  Family family;
  std::unique_ptr<WeightSource> weights;
  Survey survey;
  // These are empty until the model is loaded.
  ModelMemory memory;
  std::unique_ptr<Network> network;
};

Model::Model(Backend& backend, const ModelOptions& options)
    : backend_(backend), parts_(std::make_unique<Parts>(backend, options)) {
  const std::unique_ptr<Network> outline = parts_->family.build(parts_->config, parts_->survey);
  info_ = parts_->survey.summarize(options.format);
  info_.family = parts_->family.model_type;
  info_.context_tokens = outline->context_tokens();
}

Model::~Model() = default;

std::string Model::config_text() const {
  return parts_->config.canonical_text();
}

std::vector<std::filesystem::path> Model::weight_files() const {
  return parts_->weights->files();
}

Workload Model::workload(const BatchLimits& limits) const {
  Workload workload{
      .limits = limits, .widest_input = info_.widest_input, .vocabulary = info_.vocabulary};
  for (const CacheGeometry& cache : info_.caches) {
    if (const auto* attention = std::get_if<AttentionGeometry>(&cache)) {
      workload.attention.push_back(*attention);
    } else {
      workload.delta.push_back(std::get<DeltaGeometry>(cache));
    }
  }
  return workload;
}

size_t Model::activation_bytes(const BatchLimits& limits) const {
  size_t bytes = 0;
  for (const auto& [which, layout] : parts_->survey.layouts(limits)) {
    bytes += DeviceTensor::bytes(layout.type, layout.rows, layout.columns);
  }
  return bytes;
}

void Model::load(const BatchLimits& limits, const LoadProgress& progress) {
  if (parts_->network) {
    fail("the model is already loaded");
  }
  Loader loader(parts_->survey, *this, limits, progress);
  std::unique_ptr<Network> network = parts_->family.build(parts_->config, loader);
  parts_->memory = loader.finish();
  parts_->network = std::move(network);
}

void Model::forward(const Batch& batch, const Caches& caches) const {
  parts_->network->forward({.backend = backend_, .batch = batch, .caches = caches});
}

Tensor Model::logits() const {
  return parts_->memory.activations.at(Activation::logits).view();
}

}  // namespace sloop
