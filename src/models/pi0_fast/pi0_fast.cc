#include "models/pi0_fast/pi0_fast.h"

namespace sloop {

Pi0Fast::Pi0Fast(const PaliGemmaShape& shape, ModelBuilder& builder)
    : backbone_(shape, BackboneUse::text, builder),
      head_{.norm = load_norm(builder, shape.backbone.prefix + "norm", shape.backbone.hidden,
                              kGemmaNorm),
            .weight = backbone_.table()},
      selected_(builder.activations(Activation::selected, shape.backbone.hidden)),
      logits_(builder.activations(Activation::logits, shape.vocabulary)) {}

Tensor Pi0Fast::observe(const Pass& views, const Tensor& patches, const Pass& prefix,
                        const Pass& last) const {
  const Tensor row = selected_.first_rows(1);
  backbone_.observe(views, patches, prefix);
  prefix.backend.select_outputs(
      {.batch = prefix.batch, .input = backbone_.residual(prefix), .output = row});
  backbone_.complete(last, row);
  return read_out(last, row);
}

Tensor Pi0Fast::extend(const Pass& pass) const {
  backbone_.extend(pass);
  return read_out(pass, backbone_.residual(pass));
}

Tensor Pi0Fast::read_out(const Pass& pass, const Tensor& rows) const {
  const Tensor logits = logits_.first_rows(rows.rows);
  head_.apply(pass.backend, RowRole::generated, rows, logits);
  return logits;
}

}  // namespace sloop
