// The layout in which LeRobot saves a fine-tune. The network's config stays with the base model.

#include <fmt/format.h>

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "tasks/policy/groot/training.h"
#include "tasks/policy/lerobot_processor.h"
#include "tasks/policy/sources.h"

namespace sloop::groot {
namespace {

constexpr const char* kPackStep = "groot_n1_7_pack_inputs_v1";
constexpr const char* kEncodeStep = "groot_n1_7_vlm_encode_v1";
constexpr const char* kGroupedStep = "groot_n1_7_action_decode_v1";
constexpr const char* kFlatStep = "groot_action_unpack_unnormalize_v2";
constexpr const char* kAdvice = "copy it from where the training saved its checkpoint";

// The cameras that the base model knows, in its order; or, if there is none, all in the alphabet's.
std::vector<std::string> order_cameras(std::vector<std::string> cameras, const Config& pack) {
  constexpr const char* kKnown = "video_modality_keys";
  const auto has = [&](const std::string& key) { return std::ranges::count(cameras, key) > 0; };
  std::vector<std::string> known;
  for (const std::string& name : pack.texts(kKnown, pack.list_size(kKnown))) {
    if (has("observation.images." + name)) {
      known.push_back("observation.images." + name);
    } else if (name == "wrist_image" && has("observation.images.image2")) {
      known.emplace_back("observation.images.image2");
    }
  }
  if (!known.empty()) {
    return known;
  }
  const auto is_named = [](const std::string& key) {
    return key.starts_with("observation.images");
  };
  if (std::ranges::any_of(cameras, is_named)) {
    std::erase_if(cameras, std::not_fn(is_named));
  }
  std::ranges::sort(cameras);
  return cameras;
}

Group read_flat_group(const LeRobotProcessor& processor, const char* step, const char* feature) {
  if (const Config settings = processor.settings(step); !settings.flag("normalize_min_max", true)) {
    settings.refuse("normalize_min_max", "only true is implemented");
  }
  Group group{.name = feature,
              .lows = processor.statistic(step, feature, "min"),
              .highs = processor.statistic(step, feature, "max")};
  if (group.lows.size() != group.highs.size()) {
    fail("the statistics of {} differ in length", feature);
  }
  group.width = static_cast<int>(group.lows.size());
  return group;
}

// The config's word overrides the step's.
bool has_libero_gripper(const Config& config) {
  constexpr const char* kKey = "action_decode_transform";
  const bool is_null = config.mentions(kKey) && !config.has(kKey);
  const std::string name = is_null ? "none" : lower_case(config.text(kKey, "auto"));
  if (name == "auto") {
    return config.text("embodiment_tag", "") == kLiberoEmbodiment;
  }
  if (name != "libero" && name != "none" && !name.empty()) {
    config.refuse(kKey, "must be auto, libero or none");
  }
  return name == "libero";
}

void read_actions(const Config& config, const LeRobotProcessor& after, Training& training) {
  if (after.has(kGroupedStep) == after.has(kFlatStep)) {
    fail("policy_postprocessor.json must have either {} or {}", kGroupedStep, kFlatStep);
  }
  Units& units = training.units;
  const int width = declared_width(config.section("output_features"), "action");
  if (after.has(kFlatStep)) {
    units.actions = {read_flat_group(after, kFlatStep, "action")};
    units.clips_actions = after.settings(kFlatStep).flag("clip_normalized_action", false);
    if (has_libero_gripper(config) && width >= 7) {
      units.libero_gripper = width - 1;
    }
  } else {
    const Config step = after.settings(kGroupedStep);
    const GroupSource groups{.modalities = step.section("modality_config"),
                             .statistics = step.section("raw_stats"),
                             .uses_percentiles = step.flag("use_percentiles", false),
                             .uses_relative_actions = step.flag("use_relative_action", false)};
    if (const int trained = groups.modalities.section("action").list_size("delta_indices")) {
      training.longest_horizon = std::min(training.longest_horizon, trained);
    }
    units.actions = read_action_groups(groups, training.longest_horizon);
    if (has_libero_gripper(config)) {
      units.libero_gripper = find_gripper(units.actions);
    }
    if (units.has_relative_actions() &&
        total_width(read_state_groups(groups)) > total_width(units.state)) {
      fail("the state's groups in {} are wider than its statistics", kGroupedStep);
    }
  }
  if (total_width(units.actions) != width) {
    fail("config.json has actions of {} columns, but their statistics have {}", width,
         total_width(units.actions));
  }
  training.contract.actions = Scaler::identity(width);
}

void read_embodiment(const Config& pack, const ContractOptions& options, Training& training) {
  const std::string tag = pack.text("embodiment_tag", "new_embodiment");
  if (lower_case(options.embodiment.value_or(tag)) != lower_case(tag)) {
    pack.refuse("embodiment_tag", "--embodiment names another");
  }
  training.contract.embodiment = tag;
  // LeRobot trains a tag that it does not know in the first place.
  const Config places = pack.section("embodiment_mapping");
  if (places.empty()) {
    pack.refuse("embodiment_mapping", "it says which of the network's robots was trained");
  }
  training.robot = places.integer(tag.c_str(), {0, kMostRobotColumns}, 0);
}

}  // namespace

Training read_lerobot_layout(const PolicySource& source) {
  const LeRobotProcessor before(
      source.folder, "policy_preprocessor.json",
      {"rename_observations_processor", "to_batch_processor", "relative_actions_processor",
       kPackStep, kEncodeStep, "device_processor"},
      kAdvice);
  const LeRobotProcessor after(
      source.folder, "policy_postprocessor.json",
      {kGroupedStep, kFlatStep, "absolute_actions_processor", "device_processor"}, kAdvice);
  before.require(kPackStep);
  before.require(kEncodeStep);
  const Config config = read_policy_config(source.folder);
  constexpr const char* kPublishedBase = "GR00T-N1.7-3B";
  const std::filesystem::path base = find_named_model(
      source, config.has("base_model_path") ? config.text("base_model_path") : kPublishedBase,
      kPublishedBase);
  Training training(base.empty() ? Config("{}", kPublishedBase) : read_policy_config(base));
  Contract& contract = training.contract;
  read_lerobot_config(source.folder, contract);
  if (config.has("num_inference_timesteps")) {
    contract.flow.steps = config.integer("num_inference_timesteps", {1, kMostFlowSteps});
  }
  if (config.has("rtc_ramp_rate")) {
    training.ramp_rate = config.positive("rtc_ramp_rate");
  }

  const Config pack = before.settings(kPackStep);
  read_embodiment(pack, source.options.contract, training);
  training.longest_horizon =
      std::min({contract.flow.horizon, pack.integer("action_horizon", {1, kMostHorizon}, 40),
                pack.integer("valid_action_horizon", {1, kMostHorizon}, 40)});
  training.history =
      pack.has("video_horizon") ? pack.integer("video_horizon", {1, kMostHistory}) : 1;
  training.simplifies_task = pack.flag("formalize_language", true);
  training.images = ImageSteps(before.settings(kEncodeStep));
  contract.tokenizer = before.settings(kEncodeStep).text("model_name", kPublishedBackbone);
  contract.statistics_origin = source.folder;

  training.units.state = {read_flat_group(before, kPackStep, "observation.state")};
  training.units.clips_state = pack.flag("clip_outliers", true);
  contract.state = Scaler::identity(total_width(training.units.state));
  read_actions(config, after, training);
  contract.delta_columns = read_delta_columns(before, after, contract.actions.width());
  // LeRobot returns no more of a chunk than it would execute.
  contract.flow.horizon =
      std::min(training.longest_horizon, config.integer("n_action_steps", {1, kMostHorizon}, 40));

  // The config may name the cameras as they are before the renaming, or after.
  const Config renames = before.settings("rename_observations_processor").section("rename_map");
  for (std::string& camera : contract.image_keys) {
    camera = renames.text(camera.c_str(), camera);
  }
  contract.image_keys = order_cameras(contract.image_keys, pack);
  undo_renaming(renames, contract.image_keys);
  undo_renaming(renames, contract.state_keys);
  return training;
}

}  // namespace sloop::groot
