#pragma once

#include <memory>
#include <span>

#include "models/blocks/decoder.h"
#include "models/encoders/readout.h"
#include "models/encoders/text_encoder.h"
#include "models/registry.h"

namespace sloop {

// A language model without its head. It pools the hidden states after the final norm.
class PooledDecoder final : public TextEncoder {
 public:
  static std::unique_ptr<PooledDecoder> build(const Family& family, const Config& config,
                                              ModelBuilder& builder);
  PooledDecoder(std::unique_ptr<Decoder> decoder, ModelBuilder& builder);

  [[nodiscard]] Tensor forward(const PackedPass& pass, Reduction reduction) const override;
  // The part of the head that gives these tokens' logits.
  [[nodiscard]] Readout read_head(const WeightSource& source, std::span<const int> tokens) const;

 private:
  std::unique_ptr<Decoder> decoder_;
  Tensor pooled_;
};

}  // namespace sloop
