#include <fmt/format.h>

#include "cli/flags/model_flags.h"
#include "tasks/policy/registry.h"

namespace sloop::cli {
namespace {

std::vector<int> parse_columns(const std::string& text) {
  std::vector<int> columns;
  if (CLI::detail::to_lower(text) == "none") {
    return columns;
  }
  for (const std::string& word : CLI::detail::split(text, ',')) {
    const auto [end, problem] =
        std::from_chars(word.data(), word.data() + word.size(), columns.emplace_back());
    if (problem != std::errc() || *end != '\0') {
      throw CLI::ValidationError(
          fmt::format("--delta-columns must be like 0,1,2 or none, not \"{}\"", text));
    }
  }
  return columns;
}

}  // namespace

void add_policy_flags(CLI::App& command, ContractOptions& options) {
  command.option_defaults()->group("Robot policies");
  add_choice(command, "--preset", options.preset,
             {{"libero", Preset::libero}, {"droid", Preset::droid}, {"aloha", Preset::aloha}},
             "A robot's keys, and with openpi's statistics its other settings");
  add_text(command, "--embodiment", "NAME", options.embodiment,
           "The robot, if the checkpoint knows several");
  add_list(command, "--image-keys", "KEY,...", options.image_keys,
           "The cameras, in the order of training")
      ->delimiter(',');
  add_list(command, "--cameras", "NAME,...", options.cameras,
           "WALL-OSS: what its training called them")
      ->delimiter(',');
  add_list(command, "--masked-parts", "NAME,...", options.masked_parts,
           "WALL-OSS: the groups of columns that the robot lacks")
      ->delimiter(',');
  add_text(command, "--planner", "FOLDER", options.planner,
           "Qwen-Drive: its planner (planner-sft)");
  add_choice(command, "--reasoning", options.reasons, {{"on", true}, {"off", false}},
             "Qwen-Drive: whether it writes a sentence first (on for planner-rl)");
  add_list(command, "--state-key", "KEY,...", options.state_keys, "The state; several are joined")
      ->delimiter(',');
  add_text(command, "--prompt-key", "KEY", options.prompt_key, "The task (prompt)");
  add_text(command, "--norm-stats", "FILE", options.statistics_file,
           "Use openpi's norm_stats.json, and its conventions");
  add_number<int>(command, "--action-dim", options.action_width, {1, kMostRobotColumns},
                  "Columns of an action (those of the statistics)");
  add_choice(command, "--discrete-state", options.writes_state, {{"on", true}, {"off", false}},
             "Whether the prompt holds the state");
  command
      .add_option_function<std::string>(
          "--delta-columns",
          [&options](const std::string& text) { options.delta_columns = parse_columns(text); },
          "The columns that were trained relative to the state")
      ->type_name("N,...|none");
  command.add_flag("--early-lerobot", options.early_lerobot,
                   "It was trained with LeRobot 0.4.4 or earlier");
  add_number<int>(command, "--action-horizon", options.horizon, {1, kMostHorizon},
                  "Actions in a chunk (as trained)");
  add_number<int>(command, "--flow-steps", options.steps, {1, kMostFlowSteps},
                  "Steps from noise to actions (as trained)");
  add_choice(command, "--overlap", options.overlap,
             {{"off", Overlap::off},
              {"warm-start", Overlap::warm_start},
              {"real-time", Overlap::real_time}},
             "What a chunk takes from the one before it (off)");
  add_number<int>(command, "--executed-actions", options.executed_rows, {0, kMostHorizon},
                  "How many of a chunk the robot runs before its next call");
  add_text(command, "--action-tokenizer", "NAME", options.action_tokenizer,
           "pi0-FAST's: a folder or a hub name (the checkpoint's)");
  add_number<int>(command, "--action-tokens", options.most_action_tokens, {1, kMostActionTokens},
                  "The most tokens that pi0-FAST writes for a chunk (as trained)");
  const std::string start =
      command.get_footer().empty() ? "Shapes for --random-weights:" : command.get_footer() + ",";
  command.footer(fmt::format("{} {}", start, fmt::join(policy_shapes(), ", ")));
}

}  // namespace sloop::cli
