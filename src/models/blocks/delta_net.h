#pragma once

#include "models/blocks/block.h"

namespace sloop {

DeltaGeometry read_delta_geometry(const Config& config);

// Gated DeltaNet: linear attention with a recurrent state in place of keys and values.
class DeltaNetBlock final : public Block {
 public:
  DeltaNetBlock(const Layer& layer, const DeltaGeometry& geometry);

  void forward(const Pass& pass, const Tensor& residual) const override;

 private:
  DeltaGeometry geometry_;
  int cache_;
  Projection input_;
  const float* convolution_ = nullptr;
  const float* decay_rates_ = nullptr;
  const float* decay_biases_ = nullptr;
  Norm output_norm_;
  Projection output_;
  Tensor projected_;
  Tensor mixed_;
};

}  // namespace sloop
