#include "tasks/policy/family_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace sloop {
namespace {

// One that only some families take. A new family takes none until it is listed.
struct FamilyFlag {
  std::string_view name;
  bool given;
  std::vector<std::string_view> shapes;
};

std::vector<FamilyFlag> family_flags(const ContractOptions& options) {
  constexpr std::string_view kPi05 = "pi0.5";
  constexpr std::string_view kFast = "pi0-fast";
  constexpr std::string_view kSmol = "smolvla";
  constexpr std::string_view kGroot = "gr00t-n1.7";
  constexpr std::string_view kWall = "wall-oss-0.5";
  constexpr std::string_view kDrive = "qwen-drive-1.0";
  const std::vector robots = {kPi05, kFast, kSmol, kGroot, kWall};
  return {
      {"--preset", options.preset != Preset::none, robots},
      {"--delta-columns", options.delta_columns.has_value(), robots},
      {"--norm-stats", options.statistics_file.has_value(), {kPi05, kWall}},
      {"--early-lerobot", options.early_lerobot, {kPi05, kFast}},
      {"--discrete-state on", options.writes_state == true, {kPi05, kFast, kWall}},
      {"--discrete-state off", options.writes_state == false, {kPi05, kSmol, kGroot, kWall}},
      {"--flow-steps", options.steps.has_value(), {kPi05, kSmol, kGroot, kWall, kDrive}},
      // A trajectory's frame moves with the car, so two do not overlap as chunks do.
      {"--overlap", options.overlap != Overlap::off, {kPi05, kSmol, kGroot, kWall}},
      {"--action-tokenizer", options.action_tokenizer.has_value(), {kFast}},
      {"--action-tokens", options.most_action_tokens.has_value(), {kFast}},
      {"--cameras", !options.cameras.empty(), {kWall}},
      {"--masked-parts", !options.masked_parts.empty(), {kWall}},
      {"--planner", options.planner.has_value(), {kDrive}},
      {"--reasoning", options.reasons.has_value(), {kDrive}},
  };
}

}  // namespace

void check_family_flags(std::string_view shape, const ContractOptions& options) {
  for (const FamilyFlag& flag : family_flags(options)) {
    if (flag.given && std::ranges::count(flag.shapes, shape) == 0) {
      fail("{} does not apply to {}; it is for {}", flag.name, shape, fmt::join(flag.shapes, ", "));
    }
  }
}

}  // namespace sloop
