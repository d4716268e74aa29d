#pragma once

#include <string>

#include "models/config.h"
#include "ops/attention.h"
#include "weights/weight_source.h"

namespace sloop::groot {

// A stack of transformer blocks whose MLPs are four times as wide as its heads together.
struct Stack {
  int layers = 0;
  AttentionGeometry heads;

  [[nodiscard]] int width() const { return heads.output_width(); }
  [[nodiscard]] int mlp_width() const { return 4 * width(); }
};

struct NetworkShape {
  // From NVIDIA's config.json, and that of the Qwen3-VL model that it names. What the first leaves
  // out is as in the published 3B model. Refuses the options that are not implemented.
  NetworkShape(const Config& config, Config backbone_config);

  // The config of Cosmos-Reason2-2B, which no checkpoint holds.
  static Config published_backbone();

  // Sets `root`, and refuses weights that have more layers than the configs say.
  void match(const WeightSource& weights);

  [[nodiscard]] std::string backbone_root() const { return root + "backbone.model."; }
  [[nodiscard]] std::string tower_prefix() const { return backbone_root() + "model.visual."; }
  [[nodiscard]] std::string head_prefix() const { return root + "action_head."; }
  [[nodiscard]] std::string context_block(int index) const;
  [[nodiscard]] std::string denoiser_block(int index) const;

  std::string root;  // Before the names of all tensors.
  Config backbone;
  int backbone_layers = 0;  // Those that run.
  int backbone_width = 0;
  int vocabulary = 0;
  Stack context;  // Over the backbone's results.
  Stack denoiser;
  float denoiser_epsilon = 0;
  // The denoiser's even blocks attend to the backbone's results: every so many of them to the
  // text, and the others to the images.
  int text_period = 0;
  int robot_width = 0;  // Inside each robot's own MLPs.
  int robots = 0;
  int state_columns = 0;
  int chunk_rows = 0;
  int chunk_columns = 0;
  int positions = 0;
  int time_buckets = 0;
};

}  // namespace sloop::groot
