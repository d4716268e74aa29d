#include "models/qwen_drive/shape.h"

#include <algorithm>
#include <array>

#include "models/blocks/attention.h"
#include "models/qwen_vision/network.h"

namespace sloop::qwen_drive {

DriveShape::DriveShape(const Config& config) : vlm(config.section("vlm_config")) {
  if (vlm.text("model_type") != "qwen3_5") {
    vlm.refuse("model_type", "must be qwen3_5");
  }
  const qwen_vision::NetworkConfig vision(vlm, "");
  patching = vision.patching;
  vision_layers = vision.layers;
  vlm_width = vision.output_width;
  vocabulary = vlm.section("text_config").integer("vocab_size", kVocabularyRange);

  const Config expert = config.section("expert_config");
  layers = expert.integer("num_hidden_layers", kLayerRange);
  layers_per_cache = expert.integer("layers_per_kv", kLayerRange);
  hidden = expert.integer("hidden_size", kHiddenRange);
  if (hidden % 8 != 0) {
    expert.refuse("hidden_size", "must be a multiple of 8");
  }
  mlp_width = expert.integer("intermediate_size", kMlpWidthRange);
  heads = read_attention_heads(expert);
  heads.gated = true;
  // The waypoints' three positions are equal, so their sections do not matter.
  rope = read_rope_table(expert, heads.head_size, RopeStyle::partial_interleaved);
  for (float& frequency : rope.frequencies) {
    frequency = bf16_to_float(float_to_bf16(frequency));
  }
  norm_epsilon = static_cast<float>(expert.positive("rms_norm_eps"));
  time_features = expert.integer("time_embed_dim", {4, 4096}) / 2 * 2;
  time_scale = expert.positive("time_embed_scale");
  frequencies = expert.integer("fourier_num_features", {2, 256});
  highest_frequency = expert.positive("fourier_max_frequency");

  most_points = config.integer("num_future_points", {1, 1024});
  history_points = config.integer("num_history_points", {4, 128});
  least_remaining_time = config.positive("min_one_minus_t", 0.1);

  const auto require = [](const Config& section, const char* key, int value) {
    static_cast<void>(section.integer(key, {value, value}, value));
  };
  require(config, "trajectory_point_dim", kPoseColumns);
  require(config, "image_patch_size", patching.patch_side);
  require(config, "image_spatial_merge_size", patching.block_side);
  require(config, "image_temporal_patch_size", patching.frames);
  require(expert, "nav_command_classes", kCommands);
  require(expert, "ego_status_dim", kStatusColumns);
  require(expert, "history_dynamics_dim", kDynamicsColumns);
  if (config.positive("noise_init_std", 1) != 1) {
    config.refuse("noise_init_std", "only 1 is implemented");
  }
}

Config DriveShape::published_config() {
  return {R"({
    "num_future_points": 50, "num_history_points": 16, "trajectory_scale": [165, 25, 1.5703125],
    "history_image_pixels": 174080, "current_image_pixels": 921600,
    "expert_config": {
      "hidden_size": 1024, "intermediate_size": 3584, "num_hidden_layers": 32, "layers_per_kv": 4,
      "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256, "rms_norm_eps": 1e-5,
      "time_embed_dim": 128, "time_embed_scale": 1000, "fourier_num_features": 16,
      "fourier_max_frequency": 16, "rope_theta": 1e7, "partial_rotary_factor": 0.25},
    "vlm_config": {
      "model_type": "qwen3_5", "tie_word_embeddings": true, "image_token_id": 248056,
      "vision_start_token_id": 248053, "vision_end_token_id": 248054,
      "text_config": {
        "hidden_size": 2560, "intermediate_size": 9216, "num_hidden_layers": 32,
        "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256, "vocab_size": 248320,
        "max_position_embeddings": 32768, "eos_token_id": 248044, "linear_num_key_heads": 16,
        "linear_key_head_dim": 128, "linear_num_value_heads": 32, "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4, "rope_parameters": {"rope_theta": 1e7}},
      "vision_config": {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096,
                        "num_heads": 16, "out_hidden_size": 2560}}})",
          "qwen-drive-1.0"};
}

int car_columns(const DriveShape& shape, CarInput input) {
  const int dynamics = shape.history_points * kDynamicsColumns;
  const std::array columns = {(shape.history_points - 1) * kPoseColumns + kCommands, dynamics,
                              dynamics, kCommands, kStatusColumns};
  return columns.at(static_cast<size_t>(input));
}

int most_car_columns(const DriveShape& shape) {
  return std::max(car_columns(shape, CarInput::poses), kStatusColumns);
}

}  // namespace sloop::qwen_drive
