#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "base/ascii.h"
#include "base/error.h"
#include "base/json_file.h"
#include "tasks/policy/sources.h"
#include "weights/safetensors.h"

namespace sloop {
namespace {

namespace fs = std::filesystem;

// Keeping an object's keys in order takes time in the square of their number.
constexpr size_t kMaxConfigBytes = size_t{256} << 10;
constexpr const char* kStateFeature = "observation.state";
constexpr const char* kActionFeature = "action";

Config read_settings(const fs::path& path) {
  return {read_text_file(path, kMaxConfigBytes), path};
}

// A misspelt one would drop a camera, or leave a feature unnormalised.
void check_feature_type(const Config& section, const char* key, const std::string& type) {
  const std::set<std::string> types = {"ACTION", "ENV", "LANGUAGE", "REWARD", "STATE", "VISUAL"};
  if (!types.contains(type)) {
    section.refuse(key, fmt::format("a feature's type is one of {}", fmt::join(types, ", ")));
  }
}

std::vector<std::string> cameras_in_order(const fs::path& path, const Config& features) {
  std::vector<std::string> cameras;
  const auto ordered = nlohmann::ordered_json::parse(read_text_file(path, kMaxConfigBytes));
  for (const auto& feature : ordered.at("input_features").items()) {
    const Config entry = features.section(feature.key().c_str());
    const std::string type = entry.text("type");
    check_feature_type(entry, "type", type);
    // An empty camera is masked, which is the same as leaving it out.
    if (type == "VISUAL" && !feature.key().starts_with("observation.images.empty_camera_")) {
      cameras.push_back(feature.key());
    }
  }
  return cameras;
}

ChunkingSettings read_chunking(const Config& config) {
  const std::map<std::string, Fade> fades = {{"ZEROS", Fade::at_once},
                                             {"ONES", Fade::never},
                                             {"LINEAR", Fade::linear},
                                             {"EXP", Fade::exponential}};
  const std::string name = config.text("prefix_attention_schedule", "LINEAR");
  if (!fades.contains(name)) {
    config.refuse("prefix_attention_schedule", "must be ZEROS, ONES, LINEAR or EXP");
  }
  const ChunkingSettings usual;
  return {.fade = fades.at(name),
          .rows = config.integer("execution_horizon", {0, kMostHorizon}, usual.rows),
          .strongest = config.positive("max_guidance_weight", usual.strongest)};
}

// One of the two files of steps. A step that we do not know may change anything.
class Processor {
 public:
  Processor(const fs::path& folder, const char* name, const std::set<std::string>& known,
            const char* advice)
      : folder_(folder), path_(folder / name), advice_(advice) {
    if (!fs::exists(path_)) {
      fail("{} is missing, and with it the statistics; {}", path_.string(), advice_);
    }
    for (const Config& step : read_settings(path_).sections("steps")) {
      const char* key = step.has("class") ? "class" : "registry_name";
      if (!known.contains(step.text(key)) || !steps_.emplace(step.text(key), step).second) {
        step.refuse(key, "that step is not implemented, or comes twice");
      }
    }
  }

  [[nodiscard]] bool has(const char* step) const { return steps_.contains(step); }
  // Empty if there is no such step.
  [[nodiscard]] Config settings(const char* step) const {
    return has(step) ? steps_.at(step).section("config") : Config("{}", path_);
  }

  [[nodiscard]] Scaler scaler(const char* step, const char* feature, const char* type,
                              int declared_width) const {
    if (!has(step)) {
      fail("{} has no {}; {}", path_.string(), step, advice_);
    }
    const Config modes = settings(step).section("norm_map");
    for (const std::string& key : modes.keys()) {
      check_feature_type(modes, key.c_str(), key);
    }
    const std::string mode = modes.text(type, "IDENTITY");
    if (mode == "IDENTITY") {
      return Scaler::identity(declared_width);
    }
    const std::map<std::string, std::pair<const char*, const char*>> names = {
        {"MEAN_STD", {"mean", "std"}},
        {"MIN_MAX", {"min", "max"}},
        {"QUANTILES", {"q01", "q99"}},
        {"QUANTILE10", {"q10", "q90"}}};
    if (!names.contains(mode)) {
      modes.refuse(type, "that way of normalising is not implemented");
    }
    const std::vector<double> first = statistic(step, feature, names.at(mode).first);
    std::vector<double> second = statistic(step, feature, names.at(mode).second);
    if (first.size() != second.size()) {
      fail("{}: the statistics of {} differ in length", path_.string(), feature);
    }
    const double epsilon = settings(step).positive("eps", 1e-8);
    if (mode == "MEAN_STD") {
      return Scaler::standard(first, second, epsilon);
    }
    std::ranges::transform(first, second, second.begin(), [&](double low, double high) {
      return high == low ? epsilon : high - low;
    });
    return Scaler::between(lower_case(mode), first, second);
  }

 private:
  // LeRobot takes a missing one for the identity, and then moves the robot wrongly.
  [[nodiscard]] std::vector<double> statistic(const char* step, const char* feature,
                                              const char* kind) const {
    const std::string name = fmt::format("{}.{}", feature, kind);
    const Config& entry = steps_.at(step);
    if (!entry.has("state_file")) {
      fail("{} names no file of statistics; {}", path_.string(), advice_);
    }
    const fs::path path = folder_ / fs::path(entry.text("state_file")).filename();
    const SafetensorsFile file(path);
    const auto found = file.tensors().find(name);
    if (found == file.tensors().end()) {
      fail("{} has no {}; {}", path.string(), name, advice_);
    }
    const StoredTensor& tensor = found->second;
    if (!tensor.type || tensor.shape.size() != 1 || tensor.shape[0] < 1 ||
        tensor.shape[0] > kMostRobotColumns) {
      fail("{}: {} must be a row of 1 to {} floats", path.string(), name, kMostRobotColumns);
    }
    std::vector<float> values(tensor.shape[0]);
    load_scalars(tensor.bytes.data(), *tensor.type, values);
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
      fail("{}: {} is not finite", path.string(), name);
    }
    return {values.begin(), values.end()};
  }

  fs::path folder_;
  fs::path path_;
  const char* advice_;  // Where statistics are missing.
  std::map<std::string, Config> steps_;
};

// A column is absolute if an excluded word is part of its name.
std::vector<int> read_delta_columns(const Config& step, int width) {
  const auto words = step.texts("exclude_joints", step.list_size("exclude_joints"));
  const auto names = step.texts("action_names", step.list_size("action_names"));
  std::vector<int> columns;
  for (int column = 0; column < width; ++column) {
    const std::string name = column < std::ssize(names) ? lower_case(names[column]) : "";
    if (std::ranges::none_of(words, [&](const std::string& word) {
          return !word.empty() && name.find(lower_case(word)) != std::string::npos;
        })) {
      columns.push_back(column);
    }
  }
  return columns;
}

// Clients send the names from before the renaming.
void undo_renaming(const Config& renames, std::vector<std::string>& keys) {
  const std::vector<std::string> sources = renames.keys();
  for (std::string& key : keys) {
    const auto source = std::ranges::find_if(
        sources, [&](const std::string& name) { return renames.text(name.c_str()) == key; });
    key = source == sources.end() ? key : *source;
  }
}

int declared_width(const Config& features, const char* name) {
  const std::vector<int> shape =
      features.section(name).integers("shape", 1, {1, kMostRobotColumns});
  if (shape.empty()) {
    features.refuse(name, "must have a shape");
  }
  return shape.front();
}

}  // namespace

Config read_policy_config(const fs::path& folder) {
  const fs::path path = folder / kPolicyConfigFile;
  return {fs::exists(path) ? read_text_file(path) : "{}", path};
}

bool is_lerobot(const Config& config) {
  return config.has("type") && config.mentions("input_features") && !config.has("model_type");
}

void read_lerobot_config(const fs::path& folder, Contract& contract) {
  const Config config = read_settings(folder / kPolicyConfigFile);
  for (const char* option : {"use_visual_memory", "use_proprioceptive_memory", "use_peft"}) {
    if (config.flag(option, false)) {
      config.refuse(option, "that is not implemented");
    }
  }
  if (config.integer("n_obs_steps", {1, kMostHorizon}, 1) != 1) {
    config.refuse("n_obs_steps", "only one observation at a time is implemented");
  }
  contract.image_keys =
      cameras_in_order(folder / kPolicyConfigFile, config.section("input_features"));
  contract.state_keys = {kStateFeature};
  FlowSettings& flow = contract.flow;
  flow.horizon = config.integer("chunk_size", {1, kMostHorizon}, 50);
  flow.periods = {config.positive("min_period", flow.periods.shortest),
                  config.positive("max_period", flow.periods.longest)};
  contract.chunking = read_chunking(config.section("rtc_config"));
}

void read_lerobot_processors(const fs::path& folder, const LeRobotSteps& steps,
                             Contract& contract) {
  constexpr const char* kNormalizer = "normalizer_processor";
  std::set<std::string> known = steps.for_training;
  known.insert({"rename_observations_processor", "to_batch_processor", "relative_actions_processor",
                "delta_actions_processor", kNormalizer, steps.prompt, "tokenizer_processor",
                "device_processor"});
  const Processor before(folder, "policy_preprocessor.json", known, steps.without_statistics);
  const Processor after(
      folder, "policy_postprocessor.json",
      {"unnormalizer_processor", "absolute_actions_processor", "device_processor"},
      steps.without_statistics);
  const Config config = read_settings(folder / kPolicyConfigFile);
  contract.conventions = Conventions::lerobot;
  contract.statistics_origin = folder;
  contract.state = before.scaler(kNormalizer, kStateFeature, "STATE",
                                 declared_width(config.section("input_features"), kStateFeature));
  contract.actions =
      after.scaler("unnormalizer_processor", kActionFeature, "ACTION",
                   declared_width(config.section("output_features"), kActionFeature));

  const Config normalizer = before.settings(kNormalizer);
  if (normalizer.section("norm_map").text("VISUAL", "IDENTITY") != "IDENTITY") {
    normalizer.section("norm_map").refuse("VISUAL", "normalising images is not implemented");
  }
  if (normalizer.has("normalize_observation_keys")) {
    normalizer.refuse("normalize_observation_keys", "that is not implemented");
  }
  if (!before.has(steps.prompt)) {
    fail("{} has no {}", (folder / "policy_preprocessor.json").string(), steps.prompt);
  }
  if (after.settings("absolute_actions_processor").flag("enabled", false)) {
    const char* step = before.has("delta_actions_processor") ? "delta_actions_processor"
                                                             : "relative_actions_processor";
    contract.delta_columns = read_delta_columns(before.settings(step), contract.actions.width());
  }

  const Config tokenizer = before.settings("tokenizer_processor");
  contract.tokenizer = tokenizer.text("tokenizer_name", contract.tokenizer);
  contract.flow.most_tokens = tokenizer.integer("max_length", {2, 4096}, contract.flow.most_tokens);
  const Config renames = before.settings("rename_observations_processor").section("rename_map");
  undo_renaming(renames, contract.image_keys);
  undo_renaming(renames, contract.state_keys);
}

void take_early_lerobot(const Config& config, const ContractOptions& options, Contract& contract) {
  if (options.early_lerobot) {
    contract.conventions = Conventions::early_lerobot;
    contract.padded_state_width = config.integer("max_state_dim", {1, kMostRobotColumns}, 32);
    contract.flow.border = -3;
  }
}

}  // namespace sloop
