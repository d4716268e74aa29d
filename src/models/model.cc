#include "models/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <iterator>

#include "base/error.h"
#include "base/text_file.h"
#include "models/blocks/block.h"
#include "models/config.h"
#include "models/drafts/dflash.h"
#include "models/drafts/mtp.h"
#include "models/expert_storage.h"
#include "models/input_meter.h"
#include "models/loader.h"
#include "models/registry.h"
#include "models/shapes.h"
#include "models/survey.h"
#include "weights/checkpoint.h"
#include "weights/random_weights.h"

namespace sloop {
namespace {

// Random weights need only a config, and then there may be no checkpoint.
std::unique_ptr<Checkpoint> find_checkpoint(const ModelOptions& options, const std::string& path) {
  return options.random_weights && !is_checkpoint(path) ? nullptr : open_checkpoint(path);
}

Config open_config(const std::string& path, const Checkpoint* checkpoint) {
  if (checkpoint != nullptr) {
    return {checkpoint->read("config.json"), checkpoint->origin("config.json")};
  }
  if (std::error_code ignored; std::filesystem::exists(path, ignored)) {
    return {read_text_file(path), path};
  }
  if (const std::optional<std::string> text = built_in_config(path)) {
    return {*text, path};
  }
  fail("{} is neither a config file, a folder nor a built-in shape ({})", path,
       fmt::join(built_in_shapes(), ", "));
}

std::unique_ptr<WeightSource> open_weights(const ModelOptions& options,
                                           const Checkpoint* checkpoint, const Config& config) {
  if (!options.random_weights) {
    return checkpoint->open_weights();
  }
  const Config text = config.has("text_config") ? config.section("text_config") : config;
  return std::make_unique<RandomWeights>(RandomWeights::Options{
      .mix = options.random_mix,
      .layers = text.integer("num_hidden_layers", kLayerRange, 1),
      .tied = config.flag("tie_word_embeddings", text.flag("tie_word_embeddings", false))});
}

// For all the tentative rows of a batch.
size_t log_bytes(const Backend& backend, const CacheGeometry& cache, const BatchLimits& limits) {
  if (const auto* mamba = std::get_if<MambaGeometry>(&cache)) {
    return backend.mamba_log_bytes(*mamba) * limits.tentative_rows;
  }
  const auto* delta = std::get_if<DeltaGeometry>(&cache);
  return delta == nullptr ? 0 : backend.delta_log_bytes(*delta) * limits.tentative_rows;
}

// The layers of a model all have equally many experts.
void limit_resident_experts(ModelInfo& info, int resident, size_t all_expert_bytes) {
  if (resident > 0 && info.experts.empty()) {
    fail("--resident-experts is for a mixture of experts, and this {} model has none", info.family);
  }
  if (resident > 0 && resident < info.experts.front().experts) {
    const int experts = info.experts.front().experts;
    info.resident_experts = resident;
    info.stored_expert_bytes = all_expert_bytes;
    info.weight_bytes -= all_expert_bytes / experts * (experts - resident);
  }
}

}  // namespace

struct Model::Parts {
  // A draft model, or a tower with a file of its own.
  struct SideModel {
    explicit SideModel(std::unique_ptr<Checkpoint> files)
        : checkpoint(std::move(files)),
          config(open_config("", checkpoint.get())),
          weights(checkpoint->open_weights()) {}
    explicit SideModel(const ModelOptions& options)
        : checkpoint(find_checkpoint(options, options.draft_model)),
          config(open_config(options.draft_model, checkpoint.get())),
          weights(open_weights(options, checkpoint.get(), config)) {}

    std::unique_ptr<Checkpoint> checkpoint;
    Config config;
    std::unique_ptr<WeightSource> weights;
  };

  static std::optional<SideModel> open_draft_model(const ModelOptions& options) {
    if (options.drafter == DrafterChoice::dflash && options.draft_model.empty()) {
      fail("DFlash drafts need a draft model");
    }
    const bool wanted =
        options.drafter == DrafterChoice::dflash || options.drafter == DrafterChoice::automatic;
    if (!wanted || options.draft_model.empty()) {
      return std::nullopt;
    }
    return SideModel(options);
  }

  Parts(const Backend& backend, const ModelOptions& options)
      : checkpoint(find_checkpoint(options, options.source)),
        config(open_config(options.source, checkpoint.get())),
        family(find_family(config)),
        weights(open_weights(options, checkpoint.get(), config)),
        drafter_choice(options.drafter),
        draft_model(open_draft_model(options)),
        survey(*weights, backend) {}

  // Null if there is none. It comes after the target, with the same builder.
  std::unique_ptr<DraftNetwork> build_drafter(const Network& target, ModelBuilder& builder) const {
    if (drafter_choice == DrafterChoice::none) {
      return nullptr;
    }
    const auto* decoder = dynamic_cast<const Decoder*>(&target);
    if (decoder != nullptr && draft_model) {
      builder.switch_source(*draft_model->weights);
      std::unique_ptr<DraftNetwork> built = build_dflash(draft_model->config, *decoder, builder);
      builder.switch_source(*weights);
      return built;
    }
    if (draft_model) {
      fail("a {} model cannot have a draft model", family.model_type);
    }
    if (decoder != nullptr && has_mtp(*decoder, *weights)) {
      return build_mtp(*decoder, builder);
    }
    const auto* special = dynamic_cast<const NetworkWithMtp*>(&target);
    if (special != nullptr && weights->has(special->mtp_tensor())) {
      return special->build_mtp(builder);
    }
    if (drafter_choice == DrafterChoice::mtp) {
      fail("this {} checkpoint has no MTP head (no tensor {})", family.model_type,
           special != nullptr ? special->mtp_tensor() : "mtp.fc.weight");
    }
    return nullptr;
  }

  [[nodiscard]] Pass pass(Backend& backend, const Batch& batch, const Caches& caches) const {
    return {backend, batch, caches, logs, drafter.get(), meter.get()};
  }

  std::unique_ptr<Checkpoint> checkpoint;
  Config config;
  Family family;
  std::unique_ptr<WeightSource> weights;
  DrafterChoice drafter_choice;
  std::optional<SideModel> draft_model;
  Survey survey;
  std::string named_projector;
  std::optional<SideModel> projector;  // Where a GGUF model's tower comes from, once it is open.
  std::unique_ptr<Tower> tower;
  Calibration calibration;
  std::unique_ptr<InputMeter> meter;
  // These are empty until the model is loaded.
  ModelMemory memory;
  std::unique_ptr<Network> network;
  std::unique_ptr<DraftNetwork> drafter;
  std::optional<DraftTables> draft_tables;
  std::vector<Buffer> log_buffers;
  std::vector<void*> logs;             // As Pass has them.
  std::vector<DeltaMemory> committed;  // Room for CommitDelta::layers.
};

Model::Model(Backend& backend, const ModelOptions& options)
    : backend_(backend), options_(options), parts_(std::make_unique<Parts>(backend, options)) {
  parts_->named_projector = options.projector;
  const std::unique_ptr<Network> outline = parts_->family.build(parts_->config, parts_->survey);
  info_ = parts_->survey.summarize(options.format, options.fp8_prefill, options.expert_format);
  if (options.fp8_prefill && !info_.format_weights.contains(WeightFormat::q4)) {
    fail("--precision fp8 needs q4 weights, and this model's are {}; add --weights q4",
         name_of(info_.format));
  }
  info_.family = parts_->family.model_type;
  info_.context_tokens = outline->context_tokens();
  info_.rope_switch = parts_->survey.rope_switch();

  size_t all_expert_bytes = info_.expert_bytes;
  // A drafter changes neither the target's precision nor the figures of its steps.
  if (const auto drafter = parts_->build_drafter(*outline, parts_->survey)) {
    const ModelInfo both =
        parts_->survey.summarize(info_.rounding, info_.fp8_prefill, info_.expert_rounding);
    info_.drafter = drafter->info();
    info_.drafter->weight_bytes = both.weight_bytes - info_.weight_bytes;
    info_.weight_bytes = both.weight_bytes;
    info_.widest_input = both.widest_input;
    info_.most_rounded_q4_weights = both.most_rounded_q4_weights;
    info_.caches = both.caches;
    all_expert_bytes = both.expert_bytes;
  }
  limit_resident_experts(info_, options.resident_experts, all_expert_bytes);
}

Model::~Model() = default;

const Checkpoint* Model::checkpoint() const {
  return parts_->checkpoint.get();
}

const WeightSource& Model::weights() const {
  return *parts_->weights;
}

void Model::open_tower(int most_rows) {
  std::optional<Parts::SideModel>& projector = parts_->projector;
  if (!projector && checkpoint() != nullptr) {
    if (auto files = checkpoint()->open_projector(parts_->named_projector)) {
      projector.emplace(std::move(files));
    }
  }
  const Config& config = projector ? projector->config : parts_->config;
  if (const auto open = find_family(config).open_tower) {
    parts_->tower = open({.backend = backend_,
                          .config = config,
                          .weights = projector ? *projector->weights : *parts_->weights,
                          .files = projector ? projector->checkpoint.get() : checkpoint(),
                          .most_rows = most_rows});
  }
}

void Model::close_tower() {
  parts_->tower.reset();
}

Tower* Model::tower() const {
  return parts_->tower.get();
}

std::string Model::config_text() const {
  return parts_->config.canonical_text();
}

std::string Model::drafter_text() const {
  return (info_.drafter ? info_.drafter->name : "") +
         (parts_->draft_model ? parts_->draft_model->config.canonical_text() : "");
}

std::vector<std::filesystem::path> Model::weight_files() const {
  std::vector<std::filesystem::path> files = parts_->weights->files();
  if (parts_->draft_model) {
    std::ranges::copy(parts_->draft_model->weights->files(), std::back_inserter(files));
  }
  if (parts_->projector) {
    std::ranges::copy(parts_->projector->weights->files(), std::back_inserter(files));
  }
  return files;
}

Workload ModelInfo::workload(const BatchLimits& limits) const {
  Workload workload{.limits = limits, .widest_input = widest_input, .vocabulary = vocabulary};
  workload.most_rounded_q4_weights = most_rounded_q4_weights;
  workload.experts = experts;
  workload.streams = streams;
  for (const CacheGeometry& cache : caches) {
    if (const auto* attention = std::get_if<AttentionGeometry>(&cache)) {
      workload.attention.push_back(*attention);
    } else if (const auto* delta = std::get_if<DeltaGeometry>(&cache)) {
      workload.delta.push_back(*delta);
    } else if (const auto* mamba = std::get_if<MambaGeometry>(&cache)) {
      workload.mamba.push_back(*mamba);
    } else if (const auto* index = std::get_if<IndexGeometry>(&cache)) {
      workload.indexers.push_back(*index);
    }
  }
  return workload;
}

std::string ModelInfo::describe_weights() const {
  return fmt::format("{} weights", name_of(format)) +
         (expert_rounding ? fmt::format(", {} experts", name_of(*expert_rounding)) : "");
}

size_t Model::activation_bytes(const BatchLimits& limits) const {
  size_t bytes = 0;
  for (const auto& [which, layout] : parts_->survey.layouts(limits)) {
    bytes += DeviceTensor::bytes(layout.type, layout.rows, layout.columns);
  }
  for (const CacheGeometry& cache : info_.caches) {
    bytes += log_bytes(backend_, cache, limits);
  }
  return bytes + (info_.drafter ? DraftTables::bytes(limits) : 0);
}

void Model::calibrate(Calibration calibration) {
  parts_->calibration = std::move(calibration);
}

const Calibration& Model::calibration() const {
  return parts_->calibration;
}

void Model::build_with(ModelBuilder& builder) const {
  builder.guide_rounding(info_.rounding, calibration().importance);
  parts_->build_drafter(*parts_->family.build(parts_->config, builder), builder);
}

void Model::load(const BatchLimits& limits, const LoadProgress& progress) {
  if (parts_->network) {
    fail("the model is already loaded");
  }
  Loader loader(parts_->survey, backend_, info_, limits, progress);
  if (info_.resident_experts > 0) {
    loader.store_experts(open_expert_store(*this));
  }
  loader.guide_rounding(info_.rounding, calibration().importance);
  std::unique_ptr<Network> network = parts_->family.build(parts_->config, loader);
  parts_->drafter = parts_->build_drafter(*network, loader);
  parts_->memory = loader.finish();
  parts_->network = std::move(network);
  if (parts_->drafter) {
    parts_->draft_tables.emplace(backend_, limits);
  }
  for (const CacheGeometry& cache : info_.caches) {
    const size_t bytes = log_bytes(backend_, cache, limits);
    parts_->log_buffers.push_back(bytes == 0 ? nullptr : backend_.allocate(bytes));
    parts_->logs.push_back(parts_->log_buffers.back().get());
  }
  parts_->committed.reserve(info_.caches.size());
}

void Model::forward(const Batch& batch, const Caches& caches, const MediaRows* media) const {
  Pass pass = parts_->pass(backend_, batch, caches);
  pass.media = media;
  parts_->network->forward(pass);
}

void Model::commit(const Batch& batch, const Caches& caches, const int32_t* kept) const {
  // The recurrent layers of a model are all alike.
  const CacheGeometry* geometry = nullptr;
  std::vector<DeltaMemory>& layers = parts_->committed;
  layers.clear();
  for (int index = 0; index < std::ssize(info_.caches); ++index) {
    const CacheGeometry& cache = info_.caches[index];
    if (std::holds_alternative<DeltaGeometry>(cache) ||
        std::holds_alternative<MambaGeometry>(cache)) {
      geometry = &cache;
      layers.push_back({caches.recurrent(index), parts_->logs[index]});
    }
  }
  if (parts_->drafter) {
    parts_->drafter->commit(parts_->pass(backend_, batch, caches), kept);
  }
  if (const auto* delta = std::get_if<DeltaGeometry>(geometry)) {
    backend_.commit_delta({.batch = batch, .geometry = *delta, .layers = layers, .kept = kept});
  } else if (const auto* mamba = std::get_if<MambaGeometry>(geometry)) {
    backend_.commit_mamba({.batch = batch, .geometry = *mamba, .layers = layers, .kept = kept});
  }
}

void Model::draft(const Batch& batch, const Caches& caches, const DraftRequest& request) const {
  if (!info_.drafter || !parts_->draft_tables || request.drafts > info_.drafter->max_drafts) {
    fail("the model has no drafter that makes {} drafts", request.drafts);
  }
  const Pass pass = parts_->pass(backend_, batch, caches);
  DraftRound round(pass, request, *parts_->draft_tables);
  parts_->drafter->draft(pass, round);
  round.finish();
}

Tensor Model::choices() const {
  return parts_->memory.activations.at(Activation::choices).view();
}

ExpertCaches* Model::expert_caches() const {
  return parts_->memory.expert_caches.get();
}

void Model::measure_inputs() {
  parts_->meter = std::make_unique<InputMeter>(backend_);
}

ModelImportance Model::measured_importance() const {
  ModelImportance importance;
  for (const std::unique_ptr<Matrix>& matrix : parts_->memory.matrices) {
    importance.push_back(parts_->meter->importance(matrix.get()));
  }
  return importance;
}

Tensor Model::logits() const {
  return parts_->memory.activations.at(Activation::logits).view();
}

}  // namespace sloop
