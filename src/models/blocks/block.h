#pragma once

// What every block is made from.

#include <string>

#include "models/builder.h"
#include "models/config.h"
#include "models/network.h"

namespace sloop {

// Limits on a config, far above any published model.
inline constexpr Config::Range kLayerRange{1, 512};
inline constexpr Config::Range kHeadCountRange{1, 256};
inline constexpr Config::Range kHiddenRange{1, 1 << 16};
inline constexpr Config::Range kMlpWidthRange{1, 1 << 18};
inline constexpr Config::Range kVocabularyRange{1, 1 << 21};
inline constexpr Config::Range kContextRange{1, 1 << 24};

struct NormStyle {
  float epsilon = 0;
  float offset = 0;  // A norm scales by offset + w.
};

Norm load_norm(ModelBuilder& builder, const std::string& module, int size, NormStyle style);

// One layer of a model, for its blocks to build themselves in.
struct Layer {
  ModelBuilder& builder;
  std::string prefix;  // Of its tensors' names, such as "model.layers.3.".
  int hidden = 0;
  NormStyle norm_style;
  int index = 0;
  // Its blocks take their input without a norm, and replace it by their result.
  bool bare = false;

  [[nodiscard]] Norm norm(const std::string& module, int size) const {
    return load_norm(builder, prefix + module, size, norm_style);
  }
  [[nodiscard]] Norm input_norm(const std::string& module) const {
    return bare ? Norm{} : norm(module, hidden);
  }
  // Of a block's last projection.
  [[nodiscard]] Epilogue ending() const { return bare ? Epilogue::store : Epilogue::add; }
  [[nodiscard]] Module module(const std::string& name, int rows) const {
    return {prefix + name, rows};
  }
  // The matrix that takes the residual stream through the norm that was loaded last.
  [[nodiscard]] const Matrix* reader(const std::vector<Module>& modules,
                                     MatrixUse use = MatrixUse::mixer_input) const {
    return builder.matrix(modules, hidden, use, bare ? StreamUse::none : StreamUse::reads);
  }
  // The matrix whose result is added to the stream.
  [[nodiscard]] const Matrix* writer(const Module& output, int columns) const {
    return builder.matrix({output}, columns, MatrixUse::projection, StreamUse::writes);
  }
};

// The weights of one Linear op.
struct Projection {
  Norm norm;
  const Matrix* weight = nullptr;
  const float* bias = nullptr;
  const float* gains = nullptr;
  Epilogue epilogue = Epilogue::store;

  void apply(Backend& backend, RowRole role, const Tensor& input, const Tensor& output) const;
  void apply(const Pass& pass, const Tensor& input, const Tensor& output) const;
};

// Shows the pass's meter, if it has one, what a matrix is about to take.
void measure_input(const Pass& pass, const Matrix* matrix, const Norm& norm, const Tensor& input);

// The end of a sublayer: residual = scale * (residual + norm(weight * input + bias)).
class SublayerOutput {
 public:
  SublayerOutput() = default;
  // Without a `norm`, which is a name within the layer, the scale must be 1.
  SublayerOutput(const Layer& layer, const Module& output, int columns, bool biased,
                 const char* norm, float scale = 1);

  void apply(const Pass& pass, const Tensor& input, const Tensor& residual) const;

 private:
  Projection projection_;
  Norm norm_;
  float scale_ = 1;
  Tensor result_;
};

// A sublayer. It reads the residual stream, and adds its result to it.
class Block {
 public:
  Block() = default;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  virtual ~Block() = default;

  virtual void forward(const Pass& pass, const Tensor& residual) const = 0;
};

}  // namespace sloop
