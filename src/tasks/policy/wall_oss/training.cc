#include "tasks/policy/wall_oss/training.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "base/yaml_file.h"
#include "tasks/policy/contract.h"

namespace sloop::wall_oss {
namespace {

using Settings = nlohmann::ordered_json;

constexpr size_t kMaxTrainingBytes = size_t{1} << 20;
constexpr int kMostLongEdge = 2048;
constexpr std::string_view kPublishedTraining = R"(
  dof_config: {actions: 26}
  agent_pos_config: {state: 26}
  action_horizon_flow: 32
  use_state_string_representation: true
  state_bins: 512
  resolution: {face_view: 448, left_wrist_view: 448, right_wrist_view: 448})";

// A key has moved between these places over time. The last one wins.
Settings merge_sections(const Settings& file, const std::string& origin) {
  if (!file.is_object()) {
    fail("{} does not hold a mapping", origin);
  }
  Settings merged = Settings::object();
  for (const Settings& section :
       {file.value("data", Settings()), file, file.value("task", Settings())}) {
    for (const auto& item : section.items()) {
      if (!section.is_object() || item.value().is_null()) {
        continue;
      }
      // Versions of the authors' code differ in which place wins for these.
      const bool is_contested =
          item.key() == "use_state_string_representation" || item.key() == "state_bins";
      if (is_contested && merged.value(item.key(), item.value()) != item.value()) {
        fail("{} gives {} two values; keep the one that the training used", origin, item.key());
      }
      merged[item.key()] = item.value();
    }
  }
  return merged;
}

// The padding always comes last, wherever it is listed.
ColumnLayout read_layout(const Settings& merged, const Config& settings, const char* key) {
  const Config widths = settings.section(key);
  if (widths.empty()) {
    settings.refuse(key, "must list the groups of columns");
  }
  ColumnLayout layout;
  for (const auto& item : merged.at(key).items()) {
    std::string name = item.key();
    const int width = widths.integer(name.c_str(), {1, kMostRobotColumns});
    layout.padded_width += width;
    if (name.starts_with("follow_") || name.starts_with("master_")) {
      name.erase(0, name.find('_') + 1);
    }
    if (name != "action_padding") {
      layout.groups.push_back({name, layout.width, width});
      layout.width += width;
    }
  }
  if (layout.width == 0 || layout.padded_width > kMostRobotColumns) {
    settings.refuse(key, fmt::format("must have from 1 to {} columns", kMostRobotColumns));
  }
  return layout;
}

double read_travel(const Config& schedule) {
  if (schedule.positive("time_shift", 1) != 1) {
    schedule.refuse("time_shift", "only steps of equal length are implemented");
  }
  const double travel = schedule.positive("s", 0.999);
  if (travel > 1) {
    schedule.refuse("s", "must be at most 1");
  }
  return travel;
}

void refuse_other_training(const Config& settings, int block) {
  for (const char* key :
       {"use_per_token_tau", "per_step_normalization", "disable_normalizer_clamp"}) {
    if (settings.flag(key, false)) {
      settings.refuse(key, "that is not implemented");
    }
  }
  for (const auto& [key, only] :
       {std::pair{"rtc_rope_gap", 0}, {"image_history_length", 1}, {"image_factor", block}}) {
    static_cast<void>(settings.integer(key, {only, only}, only));
  }
}

}  // namespace

Training Training::read(const std::filesystem::path& folder, const Config& config, int block) {
  const std::filesystem::path path = folder / "config.yml";
  if (!folder.empty() && !std::filesystem::exists(path)) {
    fail("{} is missing: only that file of the training says what the columns are", path.string());
  }
  const std::string text =
      folder.empty() ? std::string(kPublishedTraining) : read_text_file(path, kMaxTrainingBytes);
  const Settings merged = merge_sections(parse_yaml(text, path.string()), path);
  const Config settings(merged.dump(), path);
  refuse_other_training(settings, block);

  constexpr const char* kSchedule = "noise_scheduler";
  constexpr const char* kEmbodied = "use_embodied_system_prompt_ratio";
  constexpr Config::Range kAreas{1, std::numeric_limits<int>::max()};
  const Config keys = settings.section("key_mappings");
  const Config schedule = (settings.has(kSchedule) ? settings : config).section(kSchedule);
  Training training{.state = read_layout(merged, settings, "agent_pos_config"),
                    .actions = read_layout(merged, settings, "dof_config"),
                    .horizon = settings.integer("action_horizon_flow", {1, kMostHorizon}, 32),
                    .travel = read_travel(schedule),
                    .steps = schedule.integer("num_inference_timesteps", {1, kMostFlowSteps}, 10),
                    .writes_state = settings.flag("use_state_string_representation", false),
                    .state_bins = settings.integer("state_bins", {2, 1 << 16}, 256),
                    .describes_robot = settings.has(kEmbodied) && merged.at(kEmbodied) != 0 &&
                                       settings.positive(kEmbodied) > 0,
                    .says_relative = settings.flag("use_relative_action", false),
                    .state_key = keys.has("state") ? keys.text("state") : "state",
                    .long_edges = settings.section("resolution"),
                    .least_pixels = settings.integer("min_pixels", kAreas, 4 * block * block),
                    .most_pixels = settings.integer("max_pixels", kAreas, 16384 * block * block)};
  if (const Config cameras = keys.section("camera"); !cameras.empty()) {
    for (const auto& item : merged.at("key_mappings").at("camera").items()) {
      training.image_keys.push_back(item.key());
      training.cameras.push_back(cameras.text(item.key().c_str()));
    }
  }
  return training;
}

int Training::long_edge(const std::string& camera) const {
  if (!long_edges.empty() && !long_edges.has(camera.c_str())) {
    fail("the training had no camera {}; it had {:.1000}", printable(camera),
         fmt::format("{}", fmt::join(long_edges.keys(), ", ")));
  }
  return std::max(0, long_edges.integer(camera.c_str(), {-1, kMostLongEdge}, -1));
}

}  // namespace sloop::wall_oss
