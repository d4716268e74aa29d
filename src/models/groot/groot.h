#pragma once

// GR00T N1.7: the first layers of Qwen3-VL read the views and the task, a few bidirectional blocks
// go over their results, and the denoiser turns noise into actions.

#include <memory>
#include <vector>

#include "models/groot/denoiser.h"
#include "models/qwen_vision/network.h"
#include "models/qwen_vision/prefix.h"

namespace sloop::groot {

// It calls nothing but ops.
class Groot {
 public:
  Groot(ModelBuilder& builder, const NetworkShape& shape, const Constants& constants);

  [[nodiscard]] const PatchNetwork& tower() const { return tower_; }
  [[nodiscard]] const Denoiser& denoiser() const { return denoiser_; }

  // Returns what the denoiser attends to. Nothing after the backbone has positions, so the rows
  // may take any `order`. `sorted` is their batch then.
  [[nodiscard]] Tensor read(const qwen_vision::ImagePrefix& prefix, const int32_t* order,
                            const Pass& sorted) const;

 private:
  qwen_vision::VisionNetwork tower_;
  std::unique_ptr<Network> backbone_;
  Norm context_norm_;
  std::vector<std::unique_ptr<Block>> context_blocks_;
  Denoiser denoiser_;
  Tensor residual_;
  Tensor reordered_;
};

}  // namespace sloop::groot
