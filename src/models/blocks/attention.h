#pragma once

#include <optional>
#include <vector>

#include "models/blocks/block.h"
#include "models/blocks/rope.h"

namespace sloop {

struct AttentionConfig {
  AttentionGeometry geometry;
  Rope rope;
  bool head_norms = false;  // On each query and key head.
  bool input_bias = false;
  bool output_bias = false;
};

// The heads and the RoPE; a family sets the rest. If the config has no head_dim, the head size is
// `usual_head_size`, or failing that the hidden size over the number of heads.
AttentionConfig read_attention_config(const Config& config, ModelBuilder& builder,
                                      RopeStyle rope_style,
                                      std::optional<int> usual_head_size = {});

// AttentionGeometry::window of each layer, as the Qwen families state it.
std::vector<int> read_layer_windows(const Config& config, int layers);

class AttentionBlock final : public Block {
 public:
  AttentionBlock(const Layer& layer, const AttentionConfig& config);

  void forward(const Pass& pass, const Tensor& residual) const override;

 private:
  AttentionGeometry geometry_;
  Rope rope_;
  int cache_;
  Projection input_;
  Norm query_norm_;
  Norm key_norm_;
  Projection output_;
  Tensor projected_;
  Tensor mixed_;
};

}  // namespace sloop
