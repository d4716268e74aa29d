// The layout that NVIDIA publishes, and that Isaac-GR00T's training saves.

#include <fmt/format.h>

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "base/text_file.h"
#include "tasks/policy/groot/training.h"
#include "tasks/policy/sources.h"

namespace sloop::groot {
namespace {

// The last step of a training keeps these files in a folder of their own.
Config read_side_file(const std::filesystem::path& folder, const char* name) {
  for (const std::filesystem::path& path : {folder / name, folder / "processor" / name}) {
    if (std::filesystem::exists(path)) {
      return {read_text_file(path), path};
    }
  }
  fail("{} is missing, so it is not known how the policy was trained", (folder / name).string());
}

// Only one that has statistics was trained.
std::string choose_embodiment(const Config& modalities, const Config& statistics,
                              const ContractOptions& options) {
  std::vector<std::string> trained = modalities.keys();
  std::erase_if(trained,
                [&](const std::string& tag) { return statistics.section(tag.c_str()).empty(); });
  if (trained.empty()) {
    fail("statistics.json has none of the embodiments of processor_config.json");
  }
  if (!options.embodiment && trained.size() == 1) {
    return trained.front();
  }
  const std::string wanted = lower_case(
      options.embodiment.value_or(options.preset == Preset::libero ? kLiberoEmbodiment : ""));
  const auto found = std::ranges::find_if(
      trained, [&](const std::string& tag) { return lower_case(tag) == wanted; });
  if (found == trained.end()) {
    fail("--embodiment must be one that the checkpoint has statistics for: {:.2000}",
         fmt::to_string(fmt::join(trained, ", ")));
  }
  return *found;
}

int count_steps(const Config& modality, int most) {
  const int count = modality.list_size("delta_indices");
  if (count < 1 || count > most) {
    modality.refuse("delta_indices", fmt::format("must list 1 to {} steps", most));
  }
  return count;
}

void refuse_other_states(const Config& settings, const Config& state) {
  count_steps(state, 1);
  if (settings.flag("apply_sincos_state_encoding", false) &&
      state.list_size("sin_cos_embedding_keys") > 0) {
    state.refuse("sin_cos_embedding_keys", "a state of sines and cosines is not implemented");
  }
  for (const Config& section : {settings, state}) {
    if (section.flag("exclude_state", false)) {
      section.refuse("exclude_state", "that is not implemented");
    }
  }
}

}  // namespace

Training read_nvidia_layout(const PolicySource& source) {
  Training training(read_policy_config(source.folder));
  const Config settings =
      read_side_file(source.folder, "processor_config.json").section("processor_kwargs");
  const Config statistics = read_side_file(source.folder, "statistics.json");
  const Config all_modalities = settings.section("modality_configs");
  const std::string tag = choose_embodiment(all_modalities, statistics, source.options.contract);
  const Config modalities = all_modalities.section(tag.c_str());
  const Config video = modalities.section("video");
  refuse_other_states(settings, modalities.section("state"));

  training.robot = read_side_file(source.folder, "embodiment_id.json")
                       .integer(tag.c_str(), {0, kMostRobotColumns});
  training.longest_horizon = count_steps(modalities.section("action"), kMostHorizon);
  training.history = count_steps(video, kMostHistory);
  training.images = ImageSteps(settings);
  training.simplifies_task = settings.flag("formalize_language", true);

  const GroupSource groups{.modalities = modalities,
                           .statistics = statistics.section(tag.c_str()),
                           .uses_percentiles = settings.flag("use_percentiles", false),
                           .uses_relative_actions = settings.flag("use_relative_action", false),
                           .uses_standard_groups = true};
  Units& units = training.units;
  units = {.state = read_state_groups(groups),
           .actions = read_action_groups(groups, training.longest_horizon),
           .clips_state = settings.flag("clip_outliers", true)};
  if (tag == kLiberoEmbodiment) {
    units.libero_gripper = find_gripper(units.actions);
  }

  Contract& contract = training.contract;
  contract.embodiment = tag;
  contract.statistics_origin = fmt::format("{} in {}", tag, source.folder.string());
  contract.state = Scaler::identity(total_width(units.state));
  contract.actions = Scaler::identity(total_width(units.actions));
  contract.flow.horizon = training.longest_horizon;
  for (const std::string& camera : video.texts("modality_keys", video.list_size("modality_keys"))) {
    contract.image_keys.push_back("video." + camera);
  }
  for (const Group& group : units.state) {
    contract.state_keys.push_back("state." + group.name);
    contract.state_widths.push_back(group.width);
  }
  return training;
}

}  // namespace sloop::groot
