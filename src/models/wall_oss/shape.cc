#include "models/wall_oss/shape.h"

#include "models/blocks/attention.h"
#include "models/blocks/mlp.h"

namespace sloop::wall_oss {
namespace {

void refuse_other_networks(const Config& config) {
  for (const char* key : {"attention_moe", "mlp_moe", "norm_moe"}) {
    if (!config.flag(key, false)) {
      config.refuse(key, "only WALL-OSS-0.5 is implemented, whose actions have whole layers");
    }
  }
  for (const char* key : {"use_adarms", "use_sliding_window"}) {
    if (config.flag(key, false)) {
      config.refuse(key, "that is not implemented");
    }
  }
  if (!config.flag("use_flow_action_expert", true)) {
    config.refuse("use_flow_action_expert", "only the flow is implemented");
  }
}

}  // namespace

NetworkShape::NetworkShape(const Config& config)
    : vision(config, "visual."),
      layers(config.integer("num_hidden_layers", kLayerRange)),
      heads(read_attention_heads(config)),
      rope(read_rope_table(config, heads.head_size, RopeStyle::whole_sectioned)),
      norm_style{.epsilon = static_cast<float>(config.positive("rms_norm_eps"))},
      vocabulary(config.integer("vocab_size", kVocabularyRange)),
      takes_masks(config.flag("proj_with_mask", true)),
      has_causal_actions(config.flag("causal_action_attention_mask", false)),
      predicts_end(config.flag("use_x_pred", false)) {
  refuse_other_networks(config);
  const std::vector<Config> sections = config.sections("experts");
  if (sections.size() != experts.size()) {
    config.refuse("experts", "must list that of the prompt and that of the actions");
  }
  for (size_t index = 0; index < experts.size(); ++index) {
    experts[index] = {.hidden = sections[index].integer("hidden_size", kHiddenRange),
                      .mlp_width = read_mlp_config(sections[index]).width};
  }
  const int hidden = vision.output_width;
  if (experts[0].hidden != hidden || experts[1].hidden % 2 != 0 || experts[1].hidden < 4) {
    config.refuse("experts", "the first must have the model's width, and the second an even one");
  }
  state_outputs = config.integer("state_hidden_size", {1, hidden}, hidden);
  if (state_outputs != hidden && state_outputs % 8 != 0) {
    config.refuse("state_hidden_size", "must be the model's width, or a multiple of 8");
  }
}

Config NetworkShape::published_config() {
  return {R"({
    "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
    "num_key_value_heads": 2, "rms_norm_eps": 1e-6, "vocab_size": 151936, "rope_theta": 1e6,
    "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
    "vision_config": {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16,
                      "fullatt_block_indexes": [7, 15, 23, 31]},
    "experts": [{"hidden_size": 2048, "intermediate_size": 11008},
                {"hidden_size": 1024, "intermediate_size": 2048}],
    "attention_moe": true, "mlp_moe": true, "norm_moe": true, "causal_action_attention_mask": true,
    "vision_start_token_id": 151652, "vision_end_token_id": 151653, "image_token_id": 151655})",
          "wall-oss-0.5"};
}

}  // namespace sloop::wall_oss
