#include "tasks/policy/groot/policy.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/printable.h"
#include "models/groot/runner.h"
#include "tasks/policy/groot/overlap.h"
#include "tasks/policy/groot/training.h"
#include "tasks/policy/qwen_prompt.h"
#include "tasks/policy/sources.h"
#include "text/plain_words.h"
#include "weights/checkpoint.h"
#include "weights/random_weights.h"
#include "weights/safetensors_weights.h"

namespace sloop {
namespace groot {
namespace {

constexpr int kMostTaskTokens = 512;
constexpr int kMostMarkupTokens = 16;    // Around the turn. Each frame adds two.
constexpr int kMostFrameBlocks = 16384;  // Of all frames together.
constexpr const char* kEmptyTask = "Perform the task.";

nlohmann::ordered_json describe_groups(std::span<const Group> groups) {
  auto described = nlohmann::ordered_json::array();
  for (const Group& group : groups) {
    described.push_back(
        {{"name", group.name}, {"width", group.width}, {"relative", group.basis != Basis::none}});
  }
  return described;
}

// The parts of Qwen3-VL that stay outside a GR00T checkpoint.
struct Backbone {
  Config config;
  qwen_vision::ImageRules rules;
};

Backbone find_backbone(const PolicySource& source, const Config& network) {
  const std::filesystem::path folder =
      source.folder.empty()
          ? source.folder
          : find_named_model(source, network.text("model_name", kPublishedBackbone),
                             "Cosmos-Reason2-2B");
  if (folder.empty()) {
    return {NetworkShape::published_backbone(), {}};
  }
  const std::unique_ptr<const ModelFiles> files = open_checkpoint(folder);
  return {read_policy_config(folder),
          qwen_vision::read_image_rules(read_image_processor(files.get()), {})};
}

class GrootPolicy final : public Policy {
 public:
  GrootPolicy(PolicyParts parts, Training training, const NetworkShape& shape,
              const qwen_vision::ImageRules& rules, TextEncoding text,
              std::optional<WeightFormat> format)
      : Policy(std::move(parts)),
        training_(std::move(training)),
        text_(std::move(text)),
        marks_(text_, shape.backbone, shape.vocabulary),
        views_(training_.images, rules, block_pixels(shape), training_.history),
        runner_(backend(), weights(), format, shape, settings(rules.scale)) {
    text_.check_vocabulary(shape.vocabulary);
    set_info({.family = "groot",
              .format = runner_.info().format,
              .bytes = runner_.bytes(),
              .frame_size = training_.images.target,
              .chunk_rows = shape.chunk_rows,
              .chunk_columns = shape.chunk_columns});
  }

  static int block_pixels(const NetworkShape& shape) {
    return qwen_vision::NetworkConfig(shape.backbone, "").patching.block_pixels();
  }

  [[nodiscard]] nlohmann::ordered_json metadata() const override {
    nlohmann::ordered_json stated = Policy::metadata();
    if (!has_random_weights()) {
      stated["state_normalization"] = stated["action_normalization"] = "groups";
    }
    stated["embodiment"] = contract().embodiment;
    stated["state_groups"] = describe_groups(training_.units.state);
    stated["frames_per_camera"] = training_.history;
    stated["action_groups"] = describe_groups(training_.units.actions);
    stated["libero_gripper"] = training_.units.libero_gripper.has_value();
    return stated;
  }

  void load(const LoadProgress& progress) override { runner_.load(progress); }

  [[nodiscard]] std::vector<double> normalize_state(std::span<const double> state) const override {
    // The contract's own scaler changes nothing, but checks the width.
    return training_.units.normalize_state(Policy::normalize_state(state));
  }

  [[nodiscard]] std::vector<Frame> read_frames(const Observation& observation) const override {
    return views_.read(observation, contract().image_keys);
  }

  // One turn of the user's, and no opening of the assistant's.
  [[nodiscard]] PolicyPrompt write_prompt(const Observation& observation,
                                          const NetworkInput& input) const override {
    QwenPrompt prompt(text_, marks_);
    prompt.begin_turn("user\n");
    for (const Frame& frame : input.frames) {
      prompt.add_picture(frame, views_.block());
    }
    for (const int32_t token : encode_task(read_task(observation, contract()))) {
      prompt.add_token(token);
    }
    prompt.end_turn();
    return std::move(prompt).finish(runner_.most_tokens());
  }

  void start_flow(const Observation& observation, std::span<const double> state, Episode& episode,
                  NetworkInput& input) const override {
    input.start = episode.noise_for(observation);
    const std::vector<float> rest = episode.carried_rows(observation, state);
    if (rest.empty()) {
      return;
    }
    if (contract().overlap == Overlap::warm_start) {
      start_warm(contract(), rest, info().chunk_columns, input);
    } else {
      hold_previous(contract(), rest, info().chunk_columns, Episode::delay_of(observation),
                    training_.ramp_rate, input);
    }
  }

 private:
  [[nodiscard]] RunSettings settings(const PixelScale& scale) const {
    const int frames = contract().flow.views * training_.history;
    const int64_t blocks = int64_t{frames} * views_.most_blocks_of_frame();
    if (blocks > kMostFrameBlocks) {
      fail("the frames may take {} tokens, over the limit of {}", blocks, kMostFrameBlocks);
    }
    return {.robot = training_.robot,
            .steps = contract().flow.steps,
            .scale = scale,
            .most_frames = frames,
            .most_blocks = static_cast<int>(blocks),
            .most_text_tokens = kMostTaskTokens + kMostMarkupTokens + 2 * frames};
  }

  [[nodiscard]] std::vector<int32_t> encode_task(std::string task) const {
    if (training_.simplifies_task) {
      task = plain_words(task.empty() ? kEmptyTask : task);
    }
    std::vector<int32_t> tokens = text_.encode(task.empty() ? kEmptyTask : task);
    if (std::ssize(tokens) > kMostTaskTokens) {
      fail("the prompt has {} tokens, over the limit of {}", tokens.size(), kMostTaskTokens);
    }
    return tokens;
  }

  NetworkOutput run_network(const NetworkInput& input) override {
    if (std::ssize(input.state) != contract().state.width()) {
      fail("the normalised state must be {} numbers", contract().state.width());
    }
    return {.normalized = runner_.run(input)};
  }

  [[nodiscard]] std::vector<float> to_robot_units(std::span<const float> normalized,
                                                  std::span<const double> state) const override {
    const size_t columns = info().chunk_columns;
    std::vector<float> actions;
    for (int row = 0; row < contract().flow.horizon; ++row) {
      std::vector<double> action =
          training_.units.restore_action(row, normalized.subspan(row * columns, columns), state);
      for (const int column : contract().delta_columns) {
        action[column] += state[column];
      }
      actions.insert(actions.end(), action.begin(), action.end());
    }
    return actions;
  }

  Training training_;
  TextEncoding text_;
  QwenMarks marks_;
  ViewReader views_;
  Runner runner_;
};

Group unchanged_group(const char* name, int width) {
  return {.name = name,
          .width = width,
          .is_standard = true,
          .lows = std::vector<double>(width, 0),
          .highs = std::vector<double>(width, 1)};
}

// The published network and ways with frames, for a preset's robot.
Training made_up_training(const ContractOptions& options) {
  Training training(Config("{}", "gr00t-n1.7"));
  training.longest_horizon = training.contract.flow.horizon = 40;
  training.contract.embodiment = options.embodiment.value_or("new_embodiment");
  training.contract = made_up_contract(options, training.contract);
  training.units = {.state = {unchanged_group("state", training.contract.state.width())},
                    .actions = {unchanged_group("action", training.contract.actions.width())}};
  return training;
}

Contract resolve_contract(const Training& training, const NetworkShape& shape,
                          const ContractOptions& options) {
  Contract contract = training.contract;
  apply_contract_options(options, contract);
  check_contract(contract, options);
  contract.flow.most_tokens = kMostTaskTokens;
  if (contract.flow.horizon > training.longest_horizon) {
    fail("--action-horizon is {}, but only {} actions of a chunk were trained",
         contract.flow.horizon, training.longest_horizon);
  }
  if (contract.overlap != Overlap::off &&
      (training.units.has_relative_actions() || !contract.delta_columns.empty())) {
    fail("--overlap is not implemented for GR00T with relative actions, as it is not in LeRobot");
  }
  if (training.robot >= shape.robots) {
    fail("{} has the place {}, but the network has {} robots", printable(contract.embodiment),
         training.robot, shape.robots);
  }
  if (contract.state.width() > shape.state_columns) {
    fail("the state of {} has {} values, but the network takes {}", contract.statistics_origin,
         contract.state.width(), shape.state_columns);
  }
  return contract;
}

Training read_training(const PolicySource& source) {
  if (source.folder.empty()) {
    return made_up_training(source.options.contract);
  }
  return is_lerobot(read_policy_config(source.folder)) ? read_lerobot_layout(source)
                                                       : read_nvidia_layout(source);
}

}  // namespace
}  // namespace groot

bool is_groot(const Config& config) {
  if (is_lerobot(config)) {
    return config.text("type") == "groot";
  }
  return config.has("model_type") && lower_case(config.text("model_type")).starts_with("gr00t");
}

std::unique_ptr<Policy> open_groot(PolicySource source) {
  groot::Training training = groot::read_training(source);
  const groot::Backbone backbone = groot::find_backbone(source, training.network);
  groot::NetworkShape shape(training.network, backbone.config);
  PolicyParts parts{.backend = std::move(source.backend),
                    .contract = groot::resolve_contract(training, shape, source.options.contract)};
  TextEncoding text(source.find_tokenizer(parts.contract.tokenizer));
  if (source.folder.empty()) {
    parts.weights = std::make_unique<RandomWeights>();
  } else {
    parts.weights = std::make_unique<SafetensorsWeights>(source.fetch_weights());
    shape.match(*parts.weights);
  }
  return std::make_unique<groot::GrootPolicy>(std::move(parts), std::move(training), shape,
                                              backbone.rules, std::move(text),
                                              source.options.format);
}

}  // namespace sloop
