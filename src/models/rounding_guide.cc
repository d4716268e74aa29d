// The exponents here are those that gave the least error on the true inputs of SmolLM2-1.7B.

#include "models/rounding_guide.h"

#include <algorithm>
#include <cmath>

#include "weights/magnitudes.h"
#include "weights/stored_formats.h"

namespace sloop {
namespace {

// Within a range that keeps all later products finite. Zeros and NaNs say nothing, and give 1.
std::vector<float> relative_to_median(std::vector<float> squares) {
  constexpr float kMostRatio = 1e4F;
  std::vector<float> sorted = squares;
  std::erase_if(sorted, [](float square) { return !std::isnormal(square); });
  std::ranges::sort(sorted);
  for (float& square : squares) {
    const float ratio = std::isnormal(square) ? square / sorted[sorted.size() / 2] : 1;
    square = std::clamp(ratio, 1 / kMostRatio, kMostRatio);
  }
  return squares;
}

}  // namespace

std::vector<float> RoundingGuide::importance(const MatrixSource& source, StreamUse stream_use) {
  const size_t index = matrices_seen_++;
  const size_t columns = source.columns;
  if (index < measured_->size() && (*measured_)[index].size() == columns) {
    return (*measured_)[index];
  }
  // Random weights bear no marks, and those that are q4 already are not rounded.
  const MatrixPart& part = source.parts.front();
  if (part.data == nullptr || holds(WeightFormat::q4, part, source.columns)) {
    return {};
  }
  if (stream_use == StreamUse::reads && gains_.size() == columns) {
    return guess_for_reader();
  }
  if (stream_use == StreamUse::writes && source.parts.size() == 1) {
    return guess_for_writer(source);
  }
  return {};
}

// A channel is loud if some earlier matrix has a large row for it, and the norm then scales it.
std::vector<float> RoundingGuide::guess_for_reader() const {
  std::vector<float> guess = gains_;
  for (float& gain : guess) {
    gain *= gain;
  }
  guess = relative_to_median(guess);
  if (loudness_.size() == guess.size()) {
    for (size_t column = 0; column < guess.size(); ++column) {
      guess[column] *= loudness_[column] * loudness_[column];
    }
  }
  return guess;
}

// Training makes a column very small to meet a large input, or very large to give one effect.
std::vector<float> RoundingGuide::guess_for_writer(const MatrixSource& source) {
  const Magnitudes magnitudes = measure_magnitudes(source.parts.front(), source.columns);
  loudness_.resize(magnitudes.rows.size());
  std::ranges::transform(loudness_, relative_to_median(magnitudes.rows), loudness_.begin(),
                         std::ranges::max);

  std::vector<float> guess = relative_to_median(magnitudes.columns);
  for (float& ratio : guess) {
    ratio = std::max(ratio * ratio, 1 / (ratio * ratio));
  }
  return guess;
}

}  // namespace sloop
