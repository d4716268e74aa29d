#include "tasks/policy/lerobot_processor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/ascii.h"
#include "base/error.h"
#include "base/text_file.h"
#include "tasks/policy/contract.h"
#include "weights/safetensors.h"

namespace sloop {

namespace fs = std::filesystem;

LeRobotProcessor::LeRobotProcessor(const fs::path& folder, const char* name,
                                   const std::set<std::string>& known, const char* advice)
    : path_(folder / name), advice_(advice) {
  if (!fs::exists(path_)) {
    fail("{} is missing, and with it the statistics; {}", path_.string(), advice_);
  }
  for (const Config& step : Config(read_text_file(path_), path_).sections("steps")) {
    const char* key = step.has("class") ? "class" : "registry_name";
    if (!known.contains(step.text(key)) || !steps_.emplace(step.text(key), step).second) {
      step.refuse(key, "that step is not implemented, or comes twice");
    }
  }
}

void LeRobotProcessor::require(const char* step) const {
  if (!has(step)) {
    fail("{} has no {}; {}", path_.string(), step, advice_);
  }
}

Config LeRobotProcessor::settings(const char* step) const {
  return has(step) ? steps_.at(step).section("config") : Config("{}", path_);
}

// LeRobot takes a missing one for the identity, and then moves the robot wrongly.
std::vector<double> LeRobotProcessor::statistic(const char* step, const char* feature,
                                                const char* kind) const {
  require(step);
  const std::string name = fmt::format("{}.{}", feature, kind);
  const Config& entry = steps_.at(step);
  if (!entry.has("state_file")) {
    fail("{} names no file of statistics; {}", path_.string(), advice_);
  }
  const fs::path path = path_.parent_path() / fs::path(entry.text("state_file")).filename();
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

// A column is absolute if an excluded word is part of its name.
std::vector<int> read_delta_columns(const LeRobotProcessor& before, const LeRobotProcessor& after,
                                    int width) {
  if (!after.settings("absolute_actions_processor").flag("enabled", false)) {
    return {};
  }
  const Config step =
      before.settings(before.has("delta_actions_processor") ? "delta_actions_processor"
                                                            : "relative_actions_processor");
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

}  // namespace sloop
