#pragma once

// The tower of Qwen2.5-VL: a decoder's blocks, most of which attend within windows.

#include <memory>
#include <string>
#include <vector>

#include "models/qwen_vision/network.h"

namespace sloop::qwen_vision {

struct WindowedConfig {
  // From the whole of config.json.
  WindowedConfig(const Config& config, std::string tensor_prefix);

  std::string prefix;
  Patching patching;
  int layers = 0;
  int hidden = 0;
  int mlp_width = 0;
  AttentionGeometry heads;
  int window_blocks = 0;          // A side.
  std::vector<int> whole_layers;  // Those that attend across an image.
  int output_width = 0;
};

// Its passes must have windows.
class WindowedNetwork final : public PatchNetwork {
 public:
  WindowedNetwork(ModelBuilder& builder, const WindowedConfig& config);

  void forward(const PatchPass& pass, std::span<const Tensor> levels) const override;

 private:
  struct Stage {
    std::unique_ptr<Block> attention;
    std::unique_ptr<Block> mlp;
    bool sees_whole = false;
  };

  Projection embedding_;
  std::vector<Stage> stages_;
  Merger merger_;
  Tensor embedded_;
  Tensor residual_;
};

}  // namespace sloop::qwen_vision
