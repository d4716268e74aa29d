#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "base/ascii.h"
#include "base/error.h"
#include "base/text_file.h"
#include "tasks/policy/lerobot_processor.h"
#include "tasks/policy/sources.h"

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

Scaler read_scaler(const LeRobotProcessor& processor, const char* step, const char* feature,
                   const char* type, int width) {
  processor.require(step);
  const Config modes = processor.settings(step).section("norm_map");
  for (const std::string& key : modes.keys()) {
    check_feature_type(modes, key.c_str(), key);
  }
  const std::string mode = modes.text(type, "IDENTITY");
  if (mode == "IDENTITY") {
    return Scaler::identity(width);
  }
  const std::map<std::string, std::pair<const char*, const char*>> names = {
      {"MEAN_STD", {"mean", "std"}},
      {"MIN_MAX", {"min", "max"}},
      {"QUANTILES", {"q01", "q99"}},
      {"QUANTILE10", {"q10", "q90"}}};
  if (!names.contains(mode)) {
    modes.refuse(type, "that way of normalising is not implemented");
  }
  const std::vector<double> first = processor.statistic(step, feature, names.at(mode).first);
  std::vector<double> second = processor.statistic(step, feature, names.at(mode).second);
  if (first.size() != second.size()) {
    fail("{}: the statistics of {} differ in length", processor.path().string(), feature);
  }
  const double epsilon = processor.settings(step).positive("eps", 1e-8);
  if (mode == "MEAN_STD") {
    return Scaler::standard(first, second, epsilon);
  }
  std::ranges::transform(first, second, second.begin(), [&](double low, double high) {
    return high == low ? epsilon : high - low;
  });
  return Scaler::between(lower_case(mode), first, second);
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
  const LeRobotProcessor before(folder, "policy_preprocessor.json", known,
                                steps.without_statistics);
  const LeRobotProcessor after(
      folder, "policy_postprocessor.json",
      {"unnormalizer_processor", "absolute_actions_processor", "device_processor"},
      steps.without_statistics);
  const Config config = read_settings(folder / kPolicyConfigFile);
  contract.conventions = Conventions::lerobot;
  contract.statistics_origin = folder;
  contract.state = read_scaler(before, kNormalizer, kStateFeature, "STATE",
                               declared_width(config.section("input_features"), kStateFeature));
  contract.actions = read_scaler(after, "unnormalizer_processor", kActionFeature, "ACTION",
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
  contract.delta_columns = read_delta_columns(before, after, contract.actions.width());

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
