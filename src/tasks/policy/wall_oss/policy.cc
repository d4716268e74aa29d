#include "tasks/policy/wall_oss/policy.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "models/policy/stack_shape.h"
#include "models/wall_oss/network.h"
#include "tasks/policy/frames.h"
#include "tasks/policy/sources.h"
#include "tasks/policy/wall_oss/inputs.h"
#include "tasks/policy/wall_oss/robot.h"
#include "tasks/policy/wall_oss/statistics.h"

namespace sloop {
namespace wall_oss {
namespace {

constexpr const char* kWallTokenizer = "Qwen/Qwen2.5-VL-3B-Instruct";
// The authors' sequences end at 1,000 tokens. Large frames are given room for some text even so.
constexpr int kUsualSequenceTokens = 1024;
constexpr int kLeastTextTokens = 192;

// A value on a range of no extent counts as its middle.
double normalize_and_clip(const Scaler& scaler, int column, double value) {
  const double normalized = scaler.normalize(column, value);
  return std::isnan(normalized) ? 0 : std::clamp(normalized, -1.0, 1.0);
}

// All that is settled before the weights come.
struct Setup {
  NetworkShape shape;
  Training training;
  Statistics statistics;
  Robot robot;
  Cameras cameras;
  TextEncoding text;
};

class WallPolicy final : public Policy {
 public:
  WallPolicy(PolicyParts parts, Setup setup, const Config& config,
             std::optional<WeightFormat> format)
      : Policy(std::move(parts)),
        setup_(std::move(setup)),
        marks_(setup_.text, config, setup_.shape.vocabulary),
        runner_(backend(), weights(), format, design(), [this](ModelBuilder& builder) {
          return std::make_unique<WallNetwork>(setup_.shape, robot_shape(), builder);
        }) {
    set_info({.family = "wall_oss",
              .format = runner_.info().format,
              .bytes = runner_.bytes(),
              .frame_size = setup_.cameras.usual_size(),
              .chunk_rows = contract().flow.horizon,
              .chunk_columns = setup_.training.actions.padded_width});
  }

  [[nodiscard]] nlohmann::ordered_json metadata() const override {
    const auto groups = [](const ColumnLayout& layout) {
      nlohmann::ordered_json widths;
      for (const ColumnGroup& group : layout.groups) {
        widths.push_back({{"name", group.name}, {"width", group.width}});
      }
      return widths;
    };
    nlohmann::ordered_json stated = Policy::metadata();
    stated.erase("delta_columns");
    stated["conventions"] = "wall-x";
    stated["embodiment"] = contract().embodiment;
    stated["cameras"] = setup_.cameras.names();
    stated["state_groups"] = groups(setup_.training.state);
    stated["action_groups"] = groups(setup_.training.actions);
    stated["state_mask"] = setup_.robot.state_mask();
    stated["action_mask"] = setup_.robot.action_mask();
    stated["made_absolute"] = setup_.robot.relative_groups();
    return stated;
  }

  void load(const LoadProgress& progress) override { runner_.load(progress); }

  // The network saw zeros for what a robot lacked.
  [[nodiscard]] std::vector<double> normalize_state(std::span<const double> state) const override {
    std::vector<double> normalized = Policy::normalize_state(state);
    for (int column = 0; column < std::ssize(state); ++column) {
      normalized[column] = normalize_and_clip(contract().state, column,
                                              state[column] * setup_.robot.state_mask()[column]);
    }
    return normalized;
  }

  [[nodiscard]] std::vector<Frame> read_frames(const Observation& observation) const override {
    return read_resized_frames(observation, contract(), [this](Image image, size_t camera) {
      return setup_.cameras.resize(std::move(image), camera);
    });
  }

  [[nodiscard]] PolicyPrompt write_prompt(const Observation& observation,
                                          const NetworkInput& input) const override {
    check_input(input, contract().writes_state);
    QwenPrompt prompt(setup_.text, marks_);
    open_prompt(prompt, setup_.training, setup_.cameras, input.frames);
    const std::string request =
        fmt::format("\nInstruction: {}\nPredict the next action in robot action.\nProprioception: ",
                    read_task(observation, contract()));
    if (contract().writes_state) {
      const int bins = setup_.training.state_bins;
      prompt.add_text(request + spell_state(input.state, setup_.robot.state_mask(), bins) + "\n");
    } else {
      prompt.add_text(request);
      prompt.add_token(state_token());
      prompt.add_text("\n");
    }
    prompt.end_turn();
    prompt.begin_turn("assistant\n");
    return std::move(prompt).finish(contract().flow.most_tokens);
  }

  // The actions that have not run keep their targets, and so move against the state.
  void start_flow(const Observation& observation, std::span<const double> state, Episode& episode,
                  NetworkInput& input) const override {
    check_state_width(state);
    std::vector<float> rest = episode.carried_rows(observation, state);
    for (size_t first = 0; first < rest.size(); first += info().chunk_columns) {
      std::vector<double> action = absolute_action(&rest[first], episode.previous_state());
      setup_.robot.make_relative(action, state);
      for (int column = 0; column < std::ssize(action); ++column) {
        const double normalized = contract().actions.normalize(column, action[column]);
        if (std::isfinite(normalized)) {
          rest[first + column] = static_cast<float>(normalized);
        }
      }
    }
    input.start = episode.noise_for(observation);
    episode.start_from(observation, std::move(rest), input);
  }

 private:
  // The training added it after the tokenizer's own.
  [[nodiscard]] int32_t state_token() const {
    return setup_.text.find("<|propri|>").value_or(setup_.text.vocabulary());
  }

  [[nodiscard]] RobotShape robot_shape() const {
    RobotShape robot{
        .state_columns = contract().writes_state ? 0 : setup_.training.state.padded_width,
        .action_mask = setup_.robot.action_mask(),
        .steps = contract().flow.steps,
        .travel = setup_.training.travel};
    for (int column = 0; column < robot.action_columns(); ++column) {
      robot.resting_actions.push_back(
          static_cast<float>(normalize_and_clip(setup_.statistics.actions, column, 0)));
    }
    return robot;
  }

  [[nodiscard]] qwen_vision::ExpertRunner::Design design() const {
    const NetworkShape& shape = setup_.shape;
    const FlowSettings& flow = contract().flow;
    return {.prefix = {.views = {.patching = shape.vision.patching,
                                 .width = shape.vision.output_width,
                                 .most_rows = setup_.cameras.most_blocks(),
                                 .most_images = flow.views,
                                 .window_blocks = shape.vision.window_blocks},
                       .scale = setup_.cameras.scale(),
                       .image_token = marks_.picture,
                       .vocabulary = shape.vocabulary,
                       .most_tokens = flow.most_tokens},
            .tower_layers = shape.vision.layers,
            .schedule = {.rows = flow.horizon,
                         .columns = setup_.training.actions.padded_width,
                         .steps = flow.steps,
                         .travel = setup_.training.travel},
            .mask = shape.has_causal_actions ? Mask::causal : Mask::bidirectional,
            .state_columns = setup_.training.state.padded_width * (shape.takes_masks ? 2 : 1),
            .state_token = contract().writes_state ? std::nullopt : std::optional(state_token())};
  }

  void check_input(const NetworkInput& input, bool needs_state) const {
    if (std::ssize(input.frames) != contract().flow.views) {
      fail("the policy has {} cameras, but got {} frames", contract().flow.views,
           input.frames.size());
    }
    if (needs_state) {
      check_state_width(input.state);
    }
  }

  NetworkOutput run_network(const NetworkInput& input) override {
    check_input(input, !contract().writes_state);
    std::vector<float> state;
    if (!contract().writes_state) {
      const std::vector<float>& mask = setup_.robot.state_mask();
      state.assign(input.state.begin(), input.state.end());
      for (int column = contract().state.width(); column < std::ssize(mask); ++column) {
        state.push_back(static_cast<float>(normalize_and_clip(setup_.statistics.state, column, 0)));
      }
      if (setup_.shape.takes_masks) {
        state.insert(state.end(), mask.begin(), mask.end());
      }
    }
    return {.normalized = runner_.run(input, state).normalized};
  }

  [[nodiscard]] std::vector<double> absolute_action(const float* normalized,
                                                    std::span<const double> state) const {
    std::vector<double> action(contract().actions.width());
    for (int column = 0; column < std::ssize(action); ++column) {
      action[column] = contract().actions.restore(column, normalized[column]);
    }
    setup_.robot.make_absolute(action, state);
    return action;
  }

  [[nodiscard]] std::vector<float> to_robot_units(std::span<const float> normalized,
                                                  std::span<const double> state) const override {
    std::vector<float> actions;
    for (size_t first = 0; first < normalized.size(); first += info().chunk_columns) {
      std::ranges::copy(absolute_action(&normalized[first], state), std::back_inserter(actions));
    }
    return actions;
  }

  Setup setup_;
  QwenMarks marks_;
  qwen_vision::ExpertRunner runner_;
};

std::vector<std::string> choose_cameras(const Training& training, const ContractOptions& options,
                                        bool is_made_up) {
  if (!options.cameras.empty() || !training.cameras.empty()) {
    return options.cameras.empty() ? training.cameras : options.cameras;
  }
  if (options.preset == Preset::aloha) {
    return {"face_view", "left_wrist_view", "right_wrist_view"};
  }
  if (options.preset == Preset::none && !is_made_up) {
    fail(
        "the checkpoint does not say which cameras the robot has; name them with --cameras, from "
        "{}",
        printable(fmt::format("{}", fmt::join(training.long_edges.keys(), ", "))));
  }
  return {"face_view", "right_wrist_view"};
}

Contract resolve_wall_contract(const Setup& setup, const ContractOptions& options) {
  const Training& training = setup.training;
  Contract contract{.state_keys = {training.state_key},
                    .statistics_origin = setup.statistics.origin,
                    .state = setup.statistics.state.first_columns(training.state.width),
                    .actions = setup.statistics.actions.first_columns(training.actions.width),
                    .writes_state = training.writes_state,
                    .flow = {.horizon = training.horizon, .steps = training.steps},
                    .embodiment = setup.statistics.embodiment};
  for (const std::string& camera : setup.cameras.names()) {
    if (std::ranges::count(setup.cameras.names(), camera) > 1) {
      fail("the camera {} is named twice", printable(camera));
    }
    const auto place = std::ranges::find(training.cameras, camera) - training.cameras.begin();
    contract.image_keys.push_back(place < std::ssize(training.cameras) ? training.image_keys[place]
                                                                       : camera);
  }
  apply_contract_options(options, contract);
  if (contract.image_keys.size() != setup.cameras.names().size()) {
    fail("there are {} image keys for the cameras {}; --cameras names one for each",
         contract.image_keys.size(), fmt::join(setup.cameras.names(), ", "));
  }
  if (!contract.delta_columns.empty()) {
    fail("this policy names its relative actions itself, so --delta-columns can only be none");
  }
  check_contract(contract, options);
  contract.flow.most_tokens = std::max(kUsualSequenceTokens - contract.flow.horizon,
                                       setup.cameras.most_blocks() + kLeastTextTokens);
  return contract;
}

}  // namespace
}  // namespace wall_oss

bool is_wall_oss(const Config& config) {
  return config.text("model_type", "") == "qwen2_5_vl" && config.has("experts");
}

std::unique_ptr<Policy> open_wall_oss(PolicySource source) {
  const std::filesystem::path& folder = source.folder;
  const ContractOptions& options = source.options.contract;
  const Config config =
      folder.empty() ? wall_oss::NetworkShape::published_config() : read_policy_config(folder);
  const wall_oss::NetworkShape shape(config);
  const int block = shape.vision.patching.block_pixels();
  const auto training = wall_oss::Training::read(folder, config, block);
  const std::filesystem::path processor = folder / "preprocessor_config.json";
  const bool has_processor = !folder.empty() && std::filesystem::exists(processor);
  wall_oss::Setup setup{
      .shape = shape,
      .training = training,
      .statistics = wall_oss::read_statistics(folder, training, options),
      .robot = {training, options.masked_parts, /*composes=*/!options.delta_columns},
      .cameras = {wall_oss::choose_cameras(training, options, folder.empty()), training,
                  Config(has_processor ? read_text_file(processor) : "{}", processor), block},
      .text = TextEncoding(source.find_tokenizer(wall_oss::kWallTokenizer))};

  PolicyParts parts{.backend = std::move(source.backend),
                    .weights = std::make_unique<RandomWeights>(),
                    .contract = wall_oss::resolve_wall_contract(setup, options)};
  if (!folder.empty()) {
    auto stored = std::make_unique<SafetensorsWeights>(source.fetch_weights());
    setup.shape.vocabulary =
        weight_extent(stored->tensors(), "model.embed_tokens", 0, kVocabularyRange);
    parts.weights = std::move(stored);
  }
  return std::make_unique<wall_oss::WallPolicy>(std::move(parts), std::move(setup), config,
                                                source.options.format);
}

}  // namespace sloop
