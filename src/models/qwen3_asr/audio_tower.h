#pragma once

#include <optional>
#include <span>
#include <vector>

#include "media/audio/log_mel.h"
#include "models/encoders/encoder.h"
#include "models/qwen3_asr/audio_encoder.h"
#include "models/tower.h"

namespace sloop {

// Qwen3-ASR's tower. An input is one window of attention, of up to eight seconds.
class AudioTower final : public Tower {
 public:
  // Of a recording in a prompt, which is heard whole.
  static constexpr double kMostSeconds = 1200;

  explicit AudioTower(const TowerSource& source);

  [[nodiscard]] TowerInfo info() const override;
  [[nodiscard]] std::string_view placeholder(MediaKind kind) const override;
  [[nodiscard]] std::vector<MediaPiece> prepare(MediaKind kind,
                                                std::string_view file) const override;
  // The same from samples.
  [[nodiscard]] std::vector<MediaPiece> hear(std::span<const float> samples) const;

  void load(const LoadProgress& progress) override;
  std::vector<Tensor> encode(std::span<const MediaInput* const> inputs) override;

 private:
  [[nodiscard]] size_t window_values() const {
    return static_cast<size_t>(shape_.window_frames) * shape_.bands;
  }

  Config config_;
  AudioEncoderShape shape_;
  int32_t token_;
  LogMel log_mel_;
  BatchLimits limits_;
  Encoder<AudioEncoder> encoder_;
  std::optional<ConvolutionMemory> convolution_memory_;
  DeviceArray<float> features_;  // Of one window.
};

std::unique_ptr<Tower> open_audio_tower(const TowerSource& source);

}  // namespace sloop
