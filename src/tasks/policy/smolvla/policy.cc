#include "tasks/policy/smolvla/policy.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "models/smolvla/runner.h"
#include "tasks/policy/frames.h"
#include "tasks/policy/sources.h"

namespace sloop {
namespace {

class SmolVlaPolicy final : public Policy {
 public:
  SmolVlaPolicy(PolicyParts parts, SmolVlaShape shape, std::optional<WeightFormat> format,
                TextEncoding text)
      : Policy(std::move(parts)),
        text_(std::move(text)),
        runner_(backend(), weights(), std::move(shape), format, contract().flow) {
    text_.check_vocabulary(runner_.shape().vocabulary);
    if (contract().state.width() > runner_.shape().state_width) {
      fail("the state of {} has {} values, but the network takes {}", contract().statistics_origin,
           contract().state.width(), runner_.shape().state_width);
    }
    const int side = runner_.shape().vision.image_side();
    set_info({.family = "smolvla",
              .format = runner_.info().format,
              .bytes = runner_.bytes(),
              .frame_size = {side, side},
              .chunk_rows = contract().flow.horizon,
              .chunk_columns = runner_.shape().action_width});
  }

  void load(const LoadProgress& progress) override { runner_.load(progress); }

  [[nodiscard]] std::vector<Frame> read_frames(const Observation& observation) const override {
    return read_square_frames(observation, contract(), info().frame_size.width);
  }

  // SmolVLM's tokenizer cuts a long text at its start.
  [[nodiscard]] PolicyPrompt write_prompt(const Observation& observation,
                                          const NetworkInput& /*input*/) const override {
    const std::string& task = read_task(observation, contract());
    const std::vector<int32_t> words = text_.encode(task.ends_with('\n') ? task : task + '\n');
    PolicyPrompt prompt{.tokens = text_.opening_tokens()};
    const auto excess = std::ssize(prompt.tokens) + std::ssize(words) - contract().flow.most_tokens;
    prompt.dropped_tokens = static_cast<int>(std::clamp<ptrdiff_t>(excess, 0, std::ssize(words)));
    prompt.tokens.insert(prompt.tokens.end(), words.begin() + prompt.dropped_tokens, words.end());
    return prompt;
  }

 private:
  NetworkOutput run_network(const NetworkInput& input) override {
    if (std::ssize(input.state) != contract().state.width()) {
      fail("the normalised state must be {} numbers", contract().state.width());
    }
    return {.normalized = runner_.run(input)};
  }

  TextEncoding text_;
  SmolVlaRunner runner_;
};

Contract resolve_smolvla_contract(const std::filesystem::path& folder,
                                  const ContractOptions& options) {
  Contract contract{.tokenizer = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
                    .writes_state = false,
                    .flow = {.most_tokens = 48, .horizon = 50}};
  if (folder.empty()) {
    return made_up_contract(options, std::move(contract));
  }
  const Config config = read_policy_config(folder);
  for (const char* option :
       {"add_image_special_tokens", "adapt_to_pi_aloha", "use_delta_joint_actions_aloha"}) {
    if (config.flag(option, false)) {
      config.refuse(option, "that is not implemented");
    }
  }
  read_lerobot_config(folder, contract);
  contract.flow.steps = config.integer("num_steps", {1, kMostFlowSteps}, contract.flow.steps);
  read_lerobot_processors(
      folder,
      {.prompt = "smolvla_new_line_processor",
       .without_statistics = "a base model needs fine-tuning for the robot, and an older "
                             "checkpoint LeRobot's migration to processors"},
      contract);
  apply_contract_options(options, contract);
  check_contract(contract, options);
  return contract;
}

// What the tensors do not show, and what they must agree with.
void read_smolvla_network(const Config& config, SmolVlaShape& shape) {
  const std::string mode = config.text("attention_mode", "cross_attn");
  if (mode != "cross_attn" && mode != "self_attn") {
    config.refuse("attention_mode", "must be cross_attn or self_attn");
  }
  const int period = config.integer("self_attn_every_n_layers", {-1, kLayerRange.most}, 2);
  shape.self_attention_period = mode == "self_attn" ? 1 : std::max(period, 0);

  const int layers = config.integer("num_vlm_layers", {-1, kLayerRange.most}, 0);
  if (layers > 0 && layers != shape.backbone.layers) {
    config.refuse("num_vlm_layers", fmt::format("the weights have {}", shape.backbone.layers));
  }
  constexpr const char* kResize = "resize_imgs_with_padding";
  const int side = shape.vision.image_side();
  const std::vector<int> size =
      config.mentions(kResize) ? config.integers(kResize, 2, {1, 1 << 16}) : std::vector{512, 512};
  if (size != std::vector{side, side}) {
    config.refuse(kResize, fmt::format("only the tower's own [{0}, {0}] is implemented", side));
  }
}

}  // namespace

bool is_smolvla(const Config& config) {
  return is_lerobot(config) && config.text("type") == "smolvla";
}

std::unique_ptr<Policy> open_smolvla(PolicySource source) {
  PolicyParts parts{.backend = std::move(source.backend),
                    .contract = resolve_smolvla_contract(source.folder, source.options.contract)};
  TextEncoding text(source.find_tokenizer(parts.contract.tokenizer));
  auto shape = source.open_weights<SmolVlaShape>(parts);
  if (!source.folder.empty()) {
    read_smolvla_network(read_policy_config(source.folder), shape);
  }
  return std::make_unique<SmolVlaPolicy>(std::move(parts), std::move(shape), source.options.format,
                                         std::move(text));
}

}  // namespace sloop
