#include "ops/reference/sample.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

namespace sloop::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double penalize(double logit, uint32_t entry, const SamplingSettings& settings) {
  if (entry != 0) {
    logit = logit < 0 ? logit * settings.repetition_penalty : logit / settings.repetition_penalty;
  }
  if (const double generated = entry & ~kInPrompt; generated > 0) {
    logit -= settings.presence_penalty + generated * settings.frequency_penalty;
  }
  return std::isnan(logit) ? -kInfinity : logit;
}

// The lowest score that passes top-k, top-p and min-p. The best score is 0.
double lowest_kept(std::vector<double> scores, const SamplingSettings& settings) {
  std::ranges::sort(scores, std::greater());
  const auto keep_down_to = [&](double lowest) {
    std::erase_if(scores, [=](double score) { return score < lowest; });
  };
  if (settings.top_k > 0 && static_cast<size_t>(settings.top_k) < scores.size()) {
    keep_down_to(scores[settings.top_k - 1]);
  }
  if (settings.top_p < 1) {
    double total = 0;
    for (const double score : scores) {
      total += std::exp(score);
    }
    size_t last = 0;
    for (double share = 1; share < settings.top_p * total && last + 1 < scores.size();) {
      share += std::exp(scores[++last]);
    }
    keep_down_to(scores[last]);
  }
  keep_down_to(std::log(std::clamp<double>(settings.min_p, 0, 1)));
  return scores.back();
}

int32_t first_largest(const std::vector<double>& scores) {
  return static_cast<int32_t>(std::ranges::max_element(scores) - scores.begin());
}

}  // namespace

int32_t sample(std::span<const float> logits, std::span<const uint32_t> token_counts,
               const SampleRow& row, std::span<const uint32_t> mask) {
  const SamplingSettings& settings = row.settings;
  std::vector<double> scores(logits.size());
  for (size_t token = 0; token < scores.size(); ++token) {
    const bool allowed =
        mask.empty() || (mask[token / kMaskWordBits] >> token % kMaskWordBits & 1) != 0;
    scores[token] = allowed ? penalize(logits[token], token_counts[token], settings) : -kInfinity;
  }
  const int32_t best_token = first_largest(scores);
  const double best = scores[best_token];
  // Noise cannot reorder infinities.
  if (settings.temperature == 0 || std::isinf(best)) {
    return best_token;
  }

  for (double& score : scores) {
    score = (score - best) / settings.temperature;
  }
  const double lowest = lowest_kept(scores, settings);
  for (int32_t token = 0; double& score : scores) {
    score = score < lowest ? -kInfinity : score + sampling_noise(settings.seed, row.draw, token);
    ++token;
  }
  return first_largest(scores);
}

}  // namespace sloop::reference
