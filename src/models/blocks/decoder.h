#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/blocks/block.h"

namespace sloop {

struct DecoderConfig {
  int layers = 0;
  int hidden = 0;
  int vocabulary = 0;
  int context_tokens = 0;
  NormStyle norm_style;
  bool tied = false;  // The head is the embedding table.
};

DecoderConfig read_decoder_config(const Config& config);

// A language model: an embedding table, the blocks that a family adds, a final norm and a head.
class Decoder final : public Network {
 public:
  Decoder(ModelBuilder& builder, const DecoderConfig& config);

  [[nodiscard]] Layer layer(ModelBuilder& builder, int index) const;

  template <typename SomeBlock, typename BlockConfig>
  void add(const Layer& owner, const BlockConfig& config) {
    blocks_.push_back(std::make_unique<SomeBlock>(owner, config));
  }

  void forward(const Pass& pass) const override;
  [[nodiscard]] int context_tokens() const override { return config_.context_tokens; }

 private:
  DecoderConfig config_;
  std::string prefix_;
  const Matrix* embedding_ = nullptr;
  std::vector<std::unique_ptr<Block>> blocks_;
  Projection head_;
  Tensor residual_;
  Tensor selected_;
  Tensor logits_;
};

}  // namespace sloop
