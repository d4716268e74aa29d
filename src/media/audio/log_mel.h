#pragma once

#include <complex>
#include <cstddef>
#include <span>
#include <vector>

namespace sloop {

// Whisper's features, which Qwen3-ASR shares: the power in Slaney's mel bands up to 8 kHz, of Hann
// windows centred on each hop, as a logarithm that keeps the 80 dB below the clip's loudest.
class LogMel {
 public:
  static constexpr int kWindowSamples = 400;
  static constexpr int kHopSamples = 160;

  explicit LogMel(int bands);

  // [samples / kHopSamples, bands], after zeros have brought the samples to `least_samples`, which
  // is at least a window.
  [[nodiscard]] std::vector<float> compute(std::span<const float> samples,
                                           size_t least_samples) const;

 private:
  struct Band {
    int first_frequency = 0;
    std::vector<float> weights;
  };

  void add_powers(const float* samples, std::span<float> features) const;

  std::vector<float> window_;
  std::vector<std::complex<float>> roots_;  // Of unity, clockwise.
  std::vector<Band> bands_;
};

}  // namespace sloop
