#pragma once

// PaliGemma: a SigLIP tower, and a Gemma that reads its features and a text.

#include <memory>
#include <vector>

#include "models/blocks/attention.h"
#include "models/blocks/mlp.h"
#include "models/pi05/shape.h"

namespace sloop {

inline constexpr NormStyle kGemmaNorm{.epsilon = 1e-6F, .offset = 1};

enum class BackboneUse : uint8_t {
  keys_and_values,  // The last layer does nothing but cache them.
  text,
};

// It declares a cache for each layer of the tower, and then one for each of the backbone. It calls
// nothing but ops.
class PaliGemma {
 public:
  PaliGemma(const PaliGemmaShape& shape, BackboneUse use, ModelBuilder& builder);

  [[nodiscard]] const Rope& rope() const { return rope_; }
  [[nodiscard]] const Matrix* table() const { return table_; }
  // What extend() leaves, before the final norm.
  [[nodiscard]] Tensor residual(const Pass& pass) const {
    return residual_.first_rows(pass.batch.shape.rows);
  }

  // Fills the backbone's caches. The first rows of `prefix` are those of `views`.
  void observe(const Pass& views, const Tensor& patches, const Pass& prefix) const;
  // Takes tokens through every layer. It needs BackboneUse::text.
  void extend(const Pass& pass) const;

 private:
  struct BackboneLayer {
    std::unique_ptr<AttentionBlock> attention;
    std::unique_ptr<MlpBlock> mlp;
  };

  void embed(const Pass& pass) const;
  void run_layers(const Pass& pass, BackboneUse use) const;

  Siglip tower_;
  Projection projector_;
  const Matrix* table_;
  Tensor text_scale_;
  Rope rope_;
  std::vector<BackboneLayer> layers_;
  Tensor residual_;
};

}  // namespace sloop
