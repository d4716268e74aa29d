#pragma once

// Qwen3-ASR's encoder. Each second of features passes three convolutions by itself and becomes 13
// rows, and a transformer then sees a few seconds of those at a time.

#include <array>
#include <memory>
#include <vector>

#include "models/encoders/layers.h"
#include "ops/memory.h"

namespace sloop {

struct AudioEncoderShape {
  static constexpr int kChunkFrames = 100;
  static constexpr int kConvolutions = 3;

  // From a config's "audio_config".
  explicit AudioEncoderShape(const Config& config);

  // What the convolutions leave of so many frames, or bands.
  static constexpr int shrunk(int count, int convolutions = kConvolutions) {
    return divide_up(count, 1 << convolutions);
  }
  // A chunk's places in time and frequency after so many convolutions.
  [[nodiscard]] int places(int convolutions) const {
    return shrunk(kChunkFrames, convolutions) * shrunk(bands, convolutions);
  }

  int bands;
  int channels;
  int hidden;
  int output_width;
  int window_frames;  // Whole chunks, within which rows attend to each other.
};

// The convolutions have far more rows than the transformer, so they work in tensors of their own.
class ConvolutionMemory {
 public:
  static size_t bytes(const Backend& backend, const AudioEncoderShape& shape);

  ConvolutionMemory(Backend& backend, const AudioEncoderShape& shape);

  [[nodiscard]] Tensor windows(int convolution) const { return windows_[convolution].view(); }
  [[nodiscard]] Tensor results() const { return results_.view(); }

 private:
  std::array<DeviceTensor, AudioEncoderShape::kConvolutions> windows_;
  DeviceTensor results_;
};

class AudioEncoder {
 public:
  AudioEncoder(const Config& config, ModelBuilder& builder);

  // `chunk` is [kChunkFrames, bands] in back-end memory. Its first rows become those of the batch.
  void convolve(Backend& backend, const ConvolutionMemory& memory, float* chunk,
                RowRange rows) const;
  // A row's first position is its place within its chunk.
  [[nodiscard]] Tensor forward(const Pass& pass) const;

 private:
  struct Convolution {
    RowIndices taps;
    Projection product;
  };

  AudioEncoderShape shape_;
  std::array<Convolution, AudioEncoderShape::kConvolutions> convolutions_;
  RowIndices bands_of_row_;
  Projection merge_;
  Tensor positions_;
  std::vector<std::unique_ptr<Block>> blocks_;
  Norm norm_;
  Projection first_projector_;
  Projection second_projector_;
  Tensor joined_;
  Tensor residual_;
  Tensor activated_;
  Tensor output_;
};

}  // namespace sloop
