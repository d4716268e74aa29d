#pragma once

#include <memory>
#include <span>
#include <vector>

#include "models/blocks/block.h"
#include "models/encoders/readout.h"
#include "models/encoders/text_encoder.h"

namespace sloop {

class Bert final : public TextEncoder {
 public:
  enum class Head : bool {
    none,
    classifier,  // forward() then ends with the pooler's product, for relevance() to finish.
  };

  Bert(const Config& config, ModelBuilder& builder, Head head);

  void mark_second_text(std::span<Row> rows) const override;
  [[nodiscard]] Tensor forward(const PackedPass& pass, Reduction reduction) const override;

  // The logit that a pair belongs together, from its row of forward().
  [[nodiscard]] double relevance(std::span<const float> output) const;

 private:
  void load_classifier(const Config& config, ModelBuilder& builder, const std::string& prefix);

  const Matrix* words_ = nullptr;
  // [token types * positions, hidden]: the two tables summed, to be looked up by Row::positions[1].
  Tensor places_;
  Norm embedding_norm_;
  std::vector<std::unique_ptr<Block>> blocks_;
  Projection pooler_;
  Readout classifier_;
  Tensor residual_;
  Tensor selected_;
  Tensor output_;
};

}  // namespace sloop
