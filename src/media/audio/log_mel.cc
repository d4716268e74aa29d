#include "media/audio/log_mel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "media/audio/reader.h"

namespace sloop {
namespace {

constexpr int kSize = LogMel::kWindowSamples;
constexpr std::array kRadices = {4, 4, 5, 5};  // Their product is kSize.

// Neighbouring frames are transformed side by side, in the lanes that every CPU has.
constexpr int kFrameLanes = 4;
using Frames [[gnu::vector_size(kFrameLanes * sizeof(float))]] = float;

struct ComplexFrames {
  Frames real;
  Frames imaginary;
};

using Spectrum = std::array<ComplexFrames, kSize>;

// Stockham's FFT. Each round merges transforms of `length` points into longer ones.
void fourier_transform(std::span<const std::complex<float>> roots, Spectrum& values) {
  static_assert(kRadices.size() % 2 == 0, "the last round must write to `values`");
  Spectrum spare;
  ComplexFrames* input = values.data();
  ComplexFrames* output = spare.data();
  int length = 1;
  for (const int radix : kRadices) {
    const int merged = length * radix;
    const int groups = kSize / merged;
    for (int point = 0; point < merged; ++point) {
      for (int group = 0; group < groups; ++group) {
        output[group * merged + point] = input[group * length + point % length];
      }
      for (int part = 1; part < radix; ++part) {
        const std::complex<float> root = roots[part * point * groups % kSize];
        for (int group = 0; group < groups; ++group) {
          const ComplexFrames& term = input[(part * groups + group) * length + point % length];
          ComplexFrames& sum = output[group * merged + point];
          sum.real += term.real * root.real() - term.imaginary * root.imag();
          sum.imaginary += term.real * root.imag() + term.imaginary * root.real();
        }
      }
    }
    std::swap(input, output);
    length = merged;
  }
}

// Slaney's scale is linear up to 1 kHz, and then has 27 mels for each factor of 6.4.
constexpr double kKneeHertz = 1000;
constexpr double kKneeMels = 15;

double log_step() {
  return std::log(6.4) / 27;
}

double hertz_of(double mels) {
  return kKneeHertz *
         (mels < kKneeMels ? mels / kKneeMels : std::exp((mels - kKneeMels) * log_step()));
}

}  // namespace

LogMel::LogMel(int bands) : bands_(bands) {
  for (int index = 0; index < kSize; ++index) {
    const std::complex<double> root = std::polar(1.0, -2 * std::numbers::pi * index / kSize);
    roots_.emplace_back(root);
    window_.push_back(static_cast<float>((1 - root.real()) / 2));
  }
  const double top_mels = kKneeMels + std::log(kSpeechRate / 2.0 / kKneeHertz) / log_step();
  const auto edge = [&](int index) { return hertz_of(top_mels * index / (bands + 1)); };
  constexpr double kSpacing = static_cast<double>(kSpeechRate) / kSize;
  for (int index = 0; Band & band : bands_) {
    // A triangle of area one.
    const double low = edge(index);
    const double middle = edge(index + 1);
    const double high = edge(index + 2);
    band.first_frequency = static_cast<int>(std::ceil(low / kSpacing));
    for (int frequency = band.first_frequency; frequency * kSpacing < high; ++frequency) {
      const double hertz = frequency * kSpacing;
      const double height =
          std::min((hertz - low) / (middle - low), (high - hertz) / (high - middle));
      band.weights.push_back(static_cast<float>(height * 2 / (high - low)));
    }
    ++index;
  }
}

// For kFrameLanes frames, the first of which starts at `samples`.
void LogMel::add_powers(const float* samples, std::span<float> features) const {
  Spectrum spectrum{};
  for (int index = 0; index < kSize; ++index) {
    for (int lane = 0; lane < kFrameLanes; ++lane) {
      spectrum[index].real[lane] = samples[lane * kHopSamples + index] * window_[index];
    }
  }
  fourier_transform(roots_, spectrum);
  for (size_t index = 0; index < bands_.size(); ++index) {
    Frames power{};
    for (int frequency = bands_[index].first_frequency;
         const float weight : bands_[index].weights) {
      const ComplexFrames& value = spectrum[frequency++];
      power += (value.real * value.real + value.imaginary * value.imaginary) * weight;
    }
    for (int lane = 0; lane < kFrameLanes; ++lane) {
      features[lane * bands_.size() + index] += power[lane];
    }
  }
}

std::vector<float> LogMel::compute(std::span<const float> samples, size_t least_samples) const {
  constexpr size_t kMargin = kSize / 2;
  const size_t count = std::max(samples.size(), least_samples);
  const size_t frames = count / kHopSamples;

  // Both ends are mirrored. The zeros after that are for lanes past the last frame.
  std::vector<float> padded(count + kSize + size_t{kFrameLanes} * kHopSamples);
  std::ranges::copy(samples, &padded[kMargin]);
  for (size_t distance = 1; distance <= kMargin; ++distance) {
    padded[kMargin - distance] = padded[kMargin + distance];
    padded[kMargin + count - 1 + distance] = padded[kMargin + count - 1 - distance];
  }

  std::vector<float> features((frames + kFrameLanes) * bands_.size());
  for (size_t frame = 0; frame < frames && frame * kHopSamples < samples.size() + kMargin;
       frame += kFrameLanes) {
    add_powers(&padded[frame * kHopSamples], std::span(features).subspan(frame * bands_.size()));
  }
  features.resize(frames * bands_.size());

  const float floor = std::max(std::ranges::max(features) * 1e-8F, 1e-10F);
  for (float& feature : features) {
    feature = (std::log10(std::max(feature, floor)) + 4) / 4;
  }
  return features;
}

}  // namespace sloop
