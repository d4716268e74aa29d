#include "media/audio/pauses.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace sloop {
namespace {

constexpr size_t kStepSamples = kSpeechRate / 100;
// 0.3 s: longer than the hush inside a word, and shorter than a breath.
constexpr size_t kPauseSteps = 30;

// The middle of the pause with the least energy; of equals, the last.
size_t quietest_moment(std::span<const float> samples) {
  std::vector<double> energies;
  for (; samples.size() >= kStepSamples; samples = samples.subspan(kStepSamples)) {
    const std::span step = samples.first(kStepSamples);
    // About its mean, since a cheap microphone adds a constant.
    const double sum = std::accumulate(step.begin(), step.end(), 0.0);
    energies.push_back(std::inner_product(step.begin(), step.end(), step.begin(), 0.0) -
                       sum * sum / kStepSamples);
  }
  size_t moment = 0;
  double least = std::numeric_limits<double>::infinity();
  for (size_t first = 0; first + kPauseSteps <= energies.size(); ++first) {
    const std::span pause = std::span(energies).subspan(first, kPauseSteps);
    if (const double energy = std::accumulate(pause.begin(), pause.end(), 0.0); energy <= least) {
      least = energy;
      moment = (first + kPauseSteps / 2) * kStepSamples;
    }
  }
  return moment;
}

}  // namespace

bool is_silent(std::span<const float> samples) {
  constexpr float kWidestDither = 5.0F / 32768;
  return samples.empty() || std::ranges::max(samples) - std::ranges::min(samples) < kWidestDither;
}

std::optional<Clip> PauseSplitter::next() {
  std::vector<float>& samples = rest_.samples;
  reader_.fill(samples, longest_clip_ + 1);
  if (samples.empty()) {
    return std::nullopt;
  }
  size_t cut = samples.size();
  if (cut > longest_clip_) {
    const size_t half = longest_clip_ / 2;
    cut = half + quietest_moment(std::span(samples).subspan(half, half));
  }
  const auto end = samples.begin() + static_cast<ptrdiff_t>(cut);
  Clip clip{rest_.first, {samples.begin(), end}};
  samples.erase(samples.begin(), end);
  rest_.first += static_cast<int64_t>(cut);
  return clip;
}

}  // namespace sloop
