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

// Random weights need only a config, and then there may be no checkpoint.
std::unique_ptr<Checkpoint> find_checkpoint(const ModelOptions& options) {
  return options.random_weights && !is_checkpoint(options.source) ? nullptr
                                                                  : open_checkpoint(options.source);
}

Config open_config(const ModelOptions& options, const Checkpoint* checkpoint) {
  if (checkpoint != nullptr) {
    return {checkpoint->read("config.json"), checkpoint->origin("config.json")};
  }
  if (std::error_code ignored; std::filesystem::exists(options.source, ignored)) {
    return {read_text_file(options.source), options.source};
  }
  if (const std::optional<std::string> text = built_in_config(options.source)) {
    return {*text, options.source};
  }
  fail("{} is neither a config file, a folder nor a built-in shape ({})", options.source,
       fmt::join(built_in_shapes(), ", "));
}

std::unique_ptr<WeightSource> open_weights(const ModelOptions& options,
                                           const Checkpoint* checkpoint, const Config& config) {
  if (options.random_weights) {
    return std::make_unique<RandomWeights>();
  }
  refuse_quantised(config);
  return checkpoint->open_weights();
}

}  // namespace

struct Model::Parts {
  Parts(const Backend& backend, const ModelOptions& options)
      : checkpoint(find_checkpoint(options)),
        config(open_config(options, checkpoint.get())),
        family(find_family(config)),
        weights(open_weights(options, checkpoint.get(), config)),
        survey(*weights, backend) {}

  std::unique_ptr<Checkpoint> checkpoint;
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

const Checkpoint* Model::checkpoint() const {
  return parts_->checkpoint.get();
}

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
