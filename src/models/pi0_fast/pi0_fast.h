#pragma once

// pi0-FAST: PaliGemma reads the views and the text, and then writes the actions as tokens.

#include "models/pi05/paligemma.h"

namespace sloop {

// It calls nothing but ops.
class Pi0Fast {
 public:
  Pi0Fast(const PaliGemmaShape& shape, ModelBuilder& builder);

  // Fills the caches.
  void observe(const Pass& views, const Tensor& patches, const Pass& prefix) const {
    backbone_.observe(views, patches, prefix);
  }
  // Returns the logits of every row.
  [[nodiscard]] Tensor extend(const Pass& pass) const;

 private:
  PaliGemma backbone_;
  Projection head_;
  Tensor logits_;
};

}  // namespace sloop
