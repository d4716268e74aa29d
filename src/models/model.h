#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/calibration.h"
#include "models/drafter.h"
#include "models/load_progress.h"
#include "models/network.h"
#include "ops/backend.h"
#include "weights/random_mix.h"

namespace sloop {

class Checkpoint;
class ExpertCaches;
class ModelBuilder;
class Tower;
class WeightSource;

struct ModelOptions {
  // A checkpoint's path. With random weights, also a config file or a built-in shape.
  std::string source;
  bool random_weights = false;
  RandomMix random_mix = RandomMix::bf16;
  // Empty: a quantised checkpoint is kept as stored, and any other is rounded by its size.
  std::optional<WeightFormat> format;
  std::optional<WeightFormat> expert_format;  // Of routed experts. Empty: as the rest.
  DrafterChoice drafter = DrafterChoice::none;
  std::string draft_model;  // Like `source`.
  bool fp8_prefill = false;
  int resident_experts = 0;   // Of each layer's routed ones. 0: all.
  std::string expert_folder;  // For the file of the rest. Empty: host memory, or the user's cache.
  std::string projector;      // A GGUF model's mmproj file. Empty: the one beside it, if any.
};

struct ModelInfo {
  std::string family;
  // What the recipe rounds weights to. Empty: they keep a quantised checkpoint's values.
  std::optional<WeightFormat> rounding;
  std::optional<WeightFormat> expert_rounding;  // Of routed experts. Empty: as the rest.
  WeightFormat format = WeightFormat::bf16;     // The rounding, or else that of the most weights.
  std::map<WeightFormat, int64_t> format_weights;  // How many weights each format holds.
  bool fp8_prefill = false;                        // Whether q4 matrices round their prompt rows.
  int64_t parameters = 0;
  int64_t mapped_parameters = 0;  // Those of tables that stay in the files, beside the others.
  int vocabulary = 0;
  int context_tokens = 0;
  // A text of more tokens takes Rope::long_frequencies, from its first token on. 0: none does.
  int rope_switch = 0;
  int widest_input = 0;                 // The most columns of any matrix.
  int64_t most_rounded_q4_weights = 0;  // As in Workload.
  size_t weight_bytes = 0;
  size_t step_weight_bytes = 0;  // Those that every step reads.
  size_t expert_bytes = 0;       // Those of routed experts, of which a step reads the chosen ones.
  std::vector<CacheGeometry> caches;     // The drafter's included.
  std::vector<ExpertsGeometry> experts;  // For each of the target's layers that has them.
  StreamsGeometry streams;
  std::optional<DrafterInfo> drafter;
  int resident_experts = 0;        // Of each layer's routed ones. 0: all.
  size_t stored_expert_bytes = 0;  // Then, all of them as they are stored off the device.

  [[nodiscard]] Workload workload(const BatchLimits& limits) const;
  // Such as "q4 weights", or "q4 weights, q2 experts".
  [[nodiscard]] std::string describe_weights() const;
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
  [[nodiscard]] const ModelOptions& options() const { return options_; }
  // Null for a built-in shape or a bare config file.
  [[nodiscard]] const Checkpoint* checkpoint() const;
  [[nodiscard]] const WeightSource& weights() const;
  // Checks the checkpoint's tower, if it has one, and makes it part of every later plan. Images
  // of more rows are shrunk; 0 leaves that to the checkpoint.
  void open_tower(int most_rows = 0);
  void close_tower();
  // Null unless one is open. Whoever runs the model loads it.
  [[nodiscard]] Tower* tower() const;
  // Together they say which model this is. Random weights have no files.
  [[nodiscard]] std::string config_text() const;
  [[nodiscard]] std::string drafter_text() const;
  [[nodiscard]] std::vector<std::filesystem::path> weight_files() const;
  [[nodiscard]] Workload workload(const BatchLimits& limits,
                                  KvFormat kv_format = KvFormat::bf16) const {
    Workload workload = info_.workload(limits);
    workload.kv_format = kv_format;
    return workload;
  }
  // The logits included, and what speculation needs.
  [[nodiscard]] size_t activation_bytes(const BatchLimits& limits) const;

  // Decides how load() and build_with() round.
  void calibrate(Calibration calibration);
  [[nodiscard]] const Calibration& calibration() const;
  // Asks another builder for all that load() would.
  void build_with(ModelBuilder& builder) const;

  // Quantises the weights into the back end and allocates activations. The rest needs this first.
  void load(const BatchLimits& limits, const LoadProgress& progress);

  // Appends the batch to the caches, and writes a row of logits() for each of its outputs.
  void forward(const Batch& batch, const Caches& caches, const MediaRows* media = nullptr) const;
  // Must come next after a tentative batch's forward(). Each segment keeps its first kept[segment]
  // rows, at least one; `kept` is in back-end memory. Pages are the caller's to take back.
  void commit(const Batch& batch, const Caches& caches, const int32_t* kept) const;
  // Fills in a batch's drafts before its forward(). It needs a drafter, and overwrites logits().
  void draft(const Batch& batch, const Caches& caches, const DraftRequest& request) const;
  // F32 [the limit on outputs, vocabulary].
  [[nodiscard]] Tensor logits() const;
  // If there are experts: the last batch's Experts::choices, layer after layer in each row.
  [[nodiscard]] Tensor choices() const;
  // Null if every expert is resident.
  [[nodiscard]] ExpertCaches* expert_caches() const;

  // From now on, forward() measures the inputs of the matrices, and cannot be recorded.
  void measure_inputs();
  [[nodiscard]] ModelImportance measured_importance() const;

 private:
  struct Parts;

  Backend& backend_;
  ModelOptions options_;
  ModelInfo info_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace sloop
