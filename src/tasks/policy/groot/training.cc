#include "tasks/policy/groot/training.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "base/printable.h"

namespace sloop::groot {

Training::Training(const Config& network_config)
    : network(network_config), ramp_rate(network.positive("rtc_ramp_rate", 6)) {
  if (network.text("model_type", "Gr00tN1d7") != "Gr00tN1d7") {
    network.refuse("model_type", "of GR00T only N1.7, Gr00tN1d7, is implemented");
  }
  contract.writes_state = false;
  contract.tokenizer = network.text("model_name", kPublishedBackbone);
  contract.flow.steps = network.integer("num_inference_timesteps", {1, kMostFlowSteps}, 4);
}

int find_gripper(std::span<const Group> actions) {
  const auto found = std::ranges::find(actions, "gripper", &Group::name);
  if (found == actions.end() || found->width != 1) {
    fail("LIBERO's actions need a group \"gripper\" of one column");
  }
  return total_width({actions.begin(), found});
}

std::filesystem::path find_named_model(const PolicySource& source, const std::string& name,
                                       std::string_view published) {
  std::error_code unreadable;
  if (std::filesystem::is_directory(name, unreadable)) {
    return name;
  }
  // Someone else's model may have the name in its own, and yet another config.
  const std::string lower = lower_case(name);
  const bool is_others = std::ranges::count(lower, '/') == 1 && !lower.starts_with("nvidia/") &&
                         !lower.ends_with("/" + lower_case(published));
  if (!is_others && lower.find(lower_case(published)) != std::string::npos) {
    return {};
  }
  try {
    return source.options.fetch(name, {.text = true});
  } catch (const Error& error) {
    fail(
        "the checkpoint was made from {}, and needs that model's config.json; where it has moved, "
        "change that name in the checkpoint's config.json: {}",
        printable(name), error.what());
  }
}

}  // namespace sloop::groot
