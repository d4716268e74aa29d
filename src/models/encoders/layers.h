#pragma once

// The blocks of transformers with LayerNorm and biases: BERT, Whisper, and vision and audio towers.

#include <cstdint>
#include <string>
#include <vector>

#include "models/blocks/block.h"
#include "ops/encoder.h"

namespace sloop {

Norm load_layer_norm(ModelBuilder& builder, const std::string& module, int size, float epsilon);

// A module's weight and bias.
Projection load_dense(ModelBuilder& builder, const Module& module, int columns,
                      Epilogue epilogue = Epilogue::store);

// Several of the layer's modules as one product. The one named `unbiased` has no bias.
Projection load_joined(const Layer& layer, const std::vector<Module>& modules,
                       const std::string& unbiased);

// A table for GatherRows, such as learned positions. It stays F32 and is never quantised.
Tensor place_table(ModelBuilder& builder, const std::vector<float>& values, int columns);
// F32 zeros for ops to write, which last while the activations are used for other things.
Tensor place_floats(ModelBuilder& builder, int rows, int columns);
Tensor load_table(ModelBuilder& builder, const Module& module, int columns);
// Adds to each row the table's row for its position on that axis.
void add_positions(const Pass& pass, const Tensor& table, int axis, const Tensor& residual);

// The form of GELU that the config names under `key`.
Epilogue read_gelu(const Config& config, const char* key, const char* fallback = "gelu");

// Heads that divide the hidden size evenly, each with its own keys.
AttentionGeometry read_encoder_heads(const Config& config, const char* key, int hidden);

enum class NormPlace : uint8_t {
  before,  // residual += block(norm(residual))
  after,   // residual = norm(residual + block(residual))
};

// A block's LayerNorm, on either side of it.
class BlockNorm {
 public:
  BlockNorm(const Layer& layer, const char* module, NormPlace place);

  // Returns what the block reads.
  [[nodiscard]] Tensor enter(const Pass& pass, const Tensor& residual) const;
  void leave(const Pass& pass, const Tensor& residual) const;

 private:
  Norm norm_;
  NormPlace place_;
  Tensor normalized_;
};

// Here and below, module names follow the layer's prefix.
struct SelfAttentionConfig {
  AttentionGeometry geometry;
  Rope rope;
  NormPlace place = NormPlace::before;
  const char* norm = "";
  std::vector<const char*> inputs;  // Of queries, keys and values; or one that has them all.
  const char* output = "";
  bool key_bias = true;
};

// The segments' masks say whether it is causal.
class SelfAttentionBlock final : public Block {
 public:
  SelfAttentionBlock(const Layer& layer, const SelfAttentionConfig& config);

  void forward(const Pass& pass, const Tensor& residual) const override;

 private:
  AttentionGeometry geometry_;
  Rope rope_;
  int cache_;
  BlockNorm norm_;
  Projection input_;
  Projection output_;
  Tensor projected_;
  Tensor mixed_;
};

struct FeedForwardConfig {
  int width = 0;
  Epilogue activation = Epilogue::gelu;
  NormPlace place = NormPlace::before;
  const char* norm = "";
  const char* up = "";
  const char* down = "";
};

// down(gelu(up(x)))
class FeedForwardBlock final : public Block {
 public:
  FeedForwardBlock(const Layer& layer, const FeedForwardConfig& config);

  void forward(const Pass& pass, const Tensor& residual) const override;

 private:
  BlockNorm norm_;
  Projection up_;
  Projection down_;
  Tensor mixed_;
};

}  // namespace sloop
