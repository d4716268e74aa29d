#include "tasks/policy/qwen_drive/policy.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "models/qwen_drive/network.h"
#include "models/qwen_drive/weights.h"
#include "models/qwen_vision/processor.h"
#include "tasks/policy/frames.h"
#include "tasks/policy/qwen_drive/scene.h"
#include "tasks/policy/sources.h"
#include "text/tokenizer/stream_decoder.h"

namespace sloop {
namespace qwen_drive {
namespace {

constexpr const char* kDriveTokenizer = "Qwen/Qwen3.5-4B";
constexpr const char* kUsualPlanner = "planner-sft";
constexpr const char* kReasoningPlanner = "planner-rl";  // It was trained only after reasoning.
constexpr const char* kReasoningRequest =
    "\n\nGive a one-sentence brief reasoning of the ego's future driving decision ONLY.";
constexpr int kMostSceneText = 1024;  // In tokens.
constexpr int kLeastFrameBlocks = 4;
constexpr int kMostFrameBlocks = 4096;

// All that is settled before the weights come.
struct DriveSetup {
  DriveSetup(const Config& config, const PolicySource& source);

  [[nodiscard]] int block() const { return shape.patching.block_pixels(); }
  [[nodiscard]] int most_blocks() const {
    const int area = block() * block();
    return kViews * ((kFramesOfView - 1) * (past_pixels / area) + present_pixels / area);
  }

  DriveShape shape;
  PoseScale scale{};
  int past_pixels = 0;  // The most of a frame.
  int present_pixels = 0;
  std::string planner;
  std::filesystem::path tokenizer;
  TextEncoding text;
  QwenMarks marks;
  std::optional<qwen_vision::ExpertRunner::Reasoning> reasoning;
};

DriveSetup::DriveSetup(const Config& config, const PolicySource& source)
    : shape(config),
      planner(source.options.contract.planner.value_or(kUsualPlanner)),
      tokenizer(source.find_tokenizer(kDriveTokenizer)),
      text(tokenizer),
      marks(text, shape.vlm, shape.vocabulary) {
  if (!config.has("trajectory_scale")) {
    config.refuse("trajectory_scale", "must give the unit of each column");
  }
  std::ranges::copy(config.positives("trajectory_scale", kPoseColumns), scale.begin());
  const Config::Range areas{kLeastFrameBlocks * block() * block(),
                            kMostFrameBlocks * block() * block()};
  past_pixels = config.integer("history_image_pixels", areas);
  present_pixels = config.integer("current_image_pixels", areas);

  const bool needs_reasoning =
      (std::filesystem::path(planner) / "").parent_path().filename() == kReasoningPlanner;
  if (source.options.contract.reasons.value_or(needs_reasoning)) {
    reasoning = {.least_tokens = config.integer("min_reasoning_tokens", {0, 4096}, 10),
                 .most_tokens = config.integer("max_reasoning_tokens", {1, 4096}, 256),
                 .ends = {marks.turn_end,
                          shape.vlm.section("text_config")
                              .integer("eos_token_id", {0, shape.vocabulary - 1}, marks.turn_end)},
                 .closing = text.encode("\n")};
    reasoning->closing.insert(reasoning->closing.begin(), marks.turn_end);
  }
}

class DrivePolicy final : public Policy {
 public:
  DrivePolicy(PolicyParts parts, DriveSetup setup, std::optional<WeightFormat> format)
      : Policy(std::move(parts)),
        setup_(std::move(setup)),
        tokenizer_(setup_.reasoning ? load_tokenizer_at(setup_.tokenizer) : nullptr),
        runner_(backend(), weights(), format, design(), [this](ModelBuilder& builder) {
          if (!setup_.reasoning) {
            builder.omit_head();
          }
          const PlanSize size{.points = contract().flow.horizon, .steps = contract().flow.steps};
          return std::make_unique<DriveNetwork>(setup_.shape, size, builder);
        }) {
    constexpr ImageSize kWidescreen{1600, 900};
    set_info({.family = "qwen_drive",
              .format = runner_.info().format,
              .bytes = runner_.bytes(),
              .frame_size = fit(kWidescreen, setup_.present_pixels),
              .chunk_rows = contract().flow.horizon,
              .chunk_columns = kPoseColumns});
  }

  [[nodiscard]] nlohmann::ordered_json metadata() const override {
    nlohmann::ordered_json stated = Policy::metadata();
    stated["conventions"] = "qwen-drive";
    stated["state_normalization"] = stated["action_normalization"] = "trajectory_scale";
    stated["trajectory_scale"] = setup_.scale;
    stated["history_points"] = setup_.shape.history_points;
    stated["planner"] = setup_.planner;
    stated["reasoning"] = setup_.reasoning.has_value();
    return stated;
  }

  void load(const LoadProgress& progress) override { runner_.load(progress); }

  [[nodiscard]] std::vector<double> normalize_state(std::span<const double> state) const override {
    check_state_width(state);
    return normalize_scene(state, setup_.shape.history_points, setup_.scale);
  }

  [[nodiscard]] std::vector<Frame> read_frames(const Observation& observation) const override {
    return read_resized_frames(observation, contract(), [this](const Image& image, size_t index) {
      const bool is_present = index % kFramesOfView == kFramesOfView - 1;
      return resize_bicubic(
          image, fit(image.size, is_present ? setup_.present_pixels : setup_.past_pixels));
    });
  }

  [[nodiscard]] PolicyPrompt write_prompt(const Observation& observation,
                                          const NetworkInput& input) const override {
    check_frame_count(input);
    const std::string instruction =
        observation.has(contract().prompt_key)
            ? read_task(observation, contract())
            : describe_scene(read_state(observation), setup_.shape.history_points);
    QwenPrompt prompt(setup_.text, setup_.marks);
    write_scene(prompt, input.frames, setup_.block(),
                instruction + (setup_.reasoning ? kReasoningRequest : ""));
    if (!setup_.reasoning) {
      prompt.end_turn();
    }
    return std::move(prompt).finish(contract().flow.most_tokens);
  }

 private:
  [[nodiscard]] ImageSize fit(ImageSize size, int most_pixels) const {
    const int64_t block = setup_.block();
    return qwen_vision::fit_to_blocks(size, setup_.block(), kLeastFrameBlocks * block * block,
                                      most_pixels);
  }

  [[nodiscard]] qwen_vision::ExpertRunner::Design design() const {
    const DriveShape& shape = setup_.shape;
    const FlowSettings& flow = contract().flow;
    return {.prefix = {.views = {.patching = shape.patching,
                                 .width = shape.vlm_width,
                                 .most_rows = setup_.most_blocks(),
                                 .most_images = flow.views},
                       .image_token = setup_.marks.picture,
                       .vocabulary = shape.vocabulary,
                       .most_tokens = flow.most_tokens},
            .tower_layers = shape.vision_layers,
            .schedule = {flow.horizon, kPoseColumns, flow.steps, /*travel=*/1},
            .bf16_positions = true,
            .state_rows = static_cast<int>(CarInput::count),
            .state_columns = most_car_columns(shape),
            .reasoning = setup_.reasoning};
  }

  void check_frame_count(const NetworkInput& input) const {
    if (std::ssize(input.frames) != contract().flow.views) {
      fail("a scene has {} frames, not {}", contract().flow.views, input.frames.size());
    }
  }

  NetworkOutput run_network(const NetworkInput& input) override {
    check_frame_count(input);
    check_state_width(input.state);
    if (input.is_warm || input.guidance) {
      fail("a trajectory cannot start from the one before it");
    }
    auto [normalized, written] = runner_.run(input, car_inputs(input.state, setup_.shape));
    NetworkOutput output{.normalized = std::move(normalized)};
    if (tokenizer_) {
      std::erase_if(written, [&](int32_t token) { return tokenizer_->is_special(token); });
      output.reasoning = decode(*tokenizer_, written);
    }
    return output;
  }

  [[nodiscard]] std::vector<float> to_robot_units(
      std::span<const float> normalized, std::span<const double> /*state*/) const override {
    std::vector<float> poses(normalized.size());
    for (size_t index = 0; index < poses.size(); ++index) {
      const size_t column = index % kPoseColumns;
      const double value = normalized[index] * setup_.scale[column];
      poses[index] = static_cast<float>(column == 2 ? wrap_heading(value) : value);
    }
    return poses;
  }

  DriveSetup setup_;
  std::unique_ptr<Tokenizer> tokenizer_;  // Only for the text of the reasoning.
  qwen_vision::ExpertRunner runner_;
};

Contract resolve_drive_contract(const Config& config, const DriveSetup& setup,
                                const ContractOptions& options) {
  Contract contract{
      // Those keep the state in doubles, as the four decimals of the poses in the prompt need.
      .conventions = Conventions::openpi,
      .image_keys = scene_image_keys(),
      .prompt_key = "instruction_text",
      .statistics_origin = "trajectory_scale in config.json",
      .actions = Scaler::identity(kPoseColumns),
      .flow = {.most_tokens = setup.most_blocks() + kMostSceneText,
               .horizon = setup.shape.most_points,
               .steps = config.integer("num_inference_steps", {1, kMostFlowSteps}, 10)}};
  int width = 0;
  for (const auto& [key, count] : scene_state_keys(setup.shape.history_points)) {
    contract.state_keys.push_back(key);
    contract.state_widths.push_back(count);
    width += count;
  }
  contract.state = Scaler::identity(width);
  apply_contract_options(options, contract);
  if (contract.flow.views != kViews * kFramesOfView) {
    fail("--image-keys must name {} frames of each of {} cameras", kFramesOfView, kViews);
  }
  if (contract.flow.horizon > setup.shape.most_points) {
    fail("--action-horizon is over the planner's {} waypoints", setup.shape.most_points);
  }
  check_contract(contract, options);
  return contract;
}

// The planner is a folder within the model's, or else any folder.
std::unique_ptr<WeightSource> open_drive_weights(const PolicySource& source,
                                                 const std::string& planner) {
  if (source.folder.empty()) {
    return std::make_unique<RandomWeights>();
  }
  const bool is_apart =
      !SafetensorsFolder::is_in(source.folder / planner) && SafetensorsFolder::is_in(planner);
  const std::filesystem::path model = source.options.fetch(
      source.options.model, {.weights = true, .subfolder = is_apart ? "" : planner});
  if (!is_apart && !SafetensorsFolder::is_in(model / planner)) {
    fail("{} has no planner {}; name its folder with --planner", model.string(),
         printable(planner));
  }
  return std::make_unique<DriveWeights>(model, is_apart ? planner : (model / planner).string());
}

}  // namespace
}  // namespace qwen_drive

bool is_qwen_drive(const Config& config) {
  return config.text("model_type", "") == "qwen_drive";
}

std::unique_ptr<Policy> open_qwen_drive(PolicySource source) {
  const Config config = source.folder.empty() ? qwen_drive::DriveShape::published_config()
                                              : read_policy_config(source.folder);
  qwen_drive::DriveSetup setup(config, source);
  PolicyParts parts{
      .backend = std::move(source.backend),
      .contract = qwen_drive::resolve_drive_contract(config, setup, source.options.contract)};
  parts.weights = qwen_drive::open_drive_weights(source, setup.planner);
  return std::make_unique<qwen_drive::DrivePolicy>(std::move(parts), std::move(setup),
                                                   source.options.format);
}

}  // namespace sloop
