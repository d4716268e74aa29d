#include "models/pi0_fast/pi0_fast.h"

namespace sloop {

Pi0Fast::Pi0Fast(const PaliGemmaShape& shape, ModelBuilder& builder)
    : backbone_(shape, BackboneUse::text, builder),
      head_{.norm = load_norm(builder, shape.backbone.prefix + "norm", shape.backbone.hidden,
                              kGemmaNorm),
            .weight = backbone_.table()},
      logits_(builder.activations(Activation::logits, shape.vocabulary)) {}

Tensor Pi0Fast::extend(const Pass& pass) const {
  const Tensor logits = logits_.first_rows(pass.batch.shape.rows);
  backbone_.extend(pass);
  head_.apply(pass.backend, RowRole::generated, backbone_.residual(pass), logits);
  return logits;
}

}  // namespace sloop
