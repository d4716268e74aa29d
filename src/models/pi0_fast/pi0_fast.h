#pragma once

// pi0-FAST: PaliGemma reads the views and the text, and then writes the actions as tokens.

#include "models/pi05/paligemma.h"

namespace sloop {

// It calls nothing but ops. Each pass has one output, and returns its logits.
class Pi0Fast {
 public:
  Pi0Fast(const PaliGemmaShape& shape, ModelBuilder& builder);

  [[nodiscard]] Tensor observe(const Pass& views, const Tensor& patches, const Pass& prefix) const;
  // The pass has one row.
  [[nodiscard]] Tensor extend(const Pass& pass) const;

 private:
  [[nodiscard]] Tensor read_out(const Pass& pass, const Tensor& row) const;

  PaliGemma backbone_;
  Projection head_;
  Tensor selected_;
  Tensor logits_;
};

}  // namespace sloop
