#pragma once

// pi0-FAST: PaliGemma reads the views and the text, and then writes the actions as tokens.

#include "models/pi05/paligemma.h"

namespace sloop {

// It calls nothing but ops. Both passes return logits.
class Pi0Fast {
 public:
  Pi0Fast(const PaliGemmaShape& shape, ModelBuilder& builder);

  // `last` has the prefix's last row once more, as a prompt row.
  [[nodiscard]] Tensor observe(const Pass& views, const Tensor& patches, const Pass& prefix,
                               const Pass& last) const;
  // Each row is an output.
  [[nodiscard]] Tensor extend(const Pass& pass) const;

 private:
  [[nodiscard]] Tensor read_out(const Pass& pass, const Tensor& rows) const;

  PaliGemma backbone_;
  Projection head_;
  Tensor selected_;
  Tensor logits_;
};

}  // namespace sloop
