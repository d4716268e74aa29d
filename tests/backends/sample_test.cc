#include "ops/reference/sample.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>
#include <span>
#include <vector>

#include "tests/backends/backend_test.h"

namespace sloop::test {
namespace {

using testing::ElementsAre;
using Logits = std::vector<float>;
using Counts = std::vector<uint32_t>;
using Tokens = std::vector<int32_t>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr int kQwenVocabulary = 248077;

constexpr std::array kSettings = {
    SamplingSettings{.temperature = 0},
    SamplingSettings{.temperature = 0, .presence_penalty = 1.5F, .repetition_penalty = 1.25F},
    SamplingSettings{},
    SamplingSettings{.temperature = 0.7F, .top_k = 20, .top_p = 0.95F},
    SamplingSettings{.temperature = 5, .top_k = 3},
    SamplingSettings{.temperature = 5, .top_k = 100},
    SamplingSettings{.temperature = 5, .top_k = 900, .top_p = 0.6F},
    SamplingSettings{.temperature = 5, .top_k = 30000, .top_p = 0.4F},
    SamplingSettings{.temperature = 5, .top_k = std::numeric_limits<int32_t>::max()},
    SamplingSettings{.temperature = 0.5F, .top_p = 0.7F},
    SamplingSettings{.temperature = 3, .top_p = 0.3F},
    SamplingSettings{.temperature = 1.5F, .min_p = 0.1F},
    SamplingSettings{.temperature = 2,
                     .top_k = 50,
                     .top_p = 0.9F,
                     .min_p = 0.3F,
                     .presence_penalty = -0.5F,
                     .frequency_penalty = 0.25F,
                     .repetition_penalty = 1.125F},
};

Logits logarithms(Logits probabilities) {
  for (float& value : probabilities) {
    value = std::log(value);
  }
  return probabilities;
}

class SampleTest : public BackendTest {
 protected:
  // Samples each row from its own copy of `logits` and `counts`, and checks the counts afterwards.
  Tokens sample(const Logits& logits, std::vector<SampleRow> rows, Counts counts = {}) {
    const int row_count = static_cast<int>(rows.size());
    const int vocabulary = static_cast<int>(logits.size());
    counts.resize(vocabulary);
    Logits all_logits;
    Counts all_counts;
    for (int row = 0; row < row_count; ++row) {
      rows[row].sequence = row_count - 1 - row;
      all_logits.insert(all_logits.end(), logits.begin(), logits.end());
      // The head has more rows than there are tokens, and these must never win.
      all_logits.insert(all_logits.end(), 3, 1e30F);
      all_counts.insert(all_counts.end(), counts.begin(), counts.end());
    }

    backend().reserve_scratch(
        {.limits = {.sequences = row_count, .outputs = row_count}, .vocabulary = vocabulary});
    const DeviceTensor tensor(backend(), ScalarType::f32, row_count, vocabulary + 3);
    upload_tensor(backend(), tensor.view(), all_logits);
    const DeviceArray<SampleRow> device_rows(backend(), rows);
    const DeviceArray<uint32_t> device_counts(backend(), all_counts);
    const DeviceArray<int32_t> device_tokens(backend(), Tokens(row_count, -1));
    backend().sample({.logits = tensor.view().first_columns(vocabulary),
                      .rows = device_rows.data(),
                      .token_counts = device_counts.data(),
                      .tokens = device_tokens.data()});

    Tokens tokens = device_tokens.download(row_count);
    for (int row = 0; row < row_count; ++row) {
      ++all_counts.at(rows[row].sequence * logits.size() + tokens[row]);
    }
    EXPECT_TRUE(device_counts.download(all_counts.size()) == all_counts);
    return tokens;
  }

  Tokens draw(const Logits& logits, const SamplingSettings& settings, int draws,
              const Counts& counts = {}) {
    std::vector<SampleRow> rows(draws, {.settings = settings});
    for (int index = 0; index < draws; ++index) {
      rows[index].draw = index;
    }
    return sample(logits, rows, counts);
  }

  // The tokens that come up in many draws.
  std::set<int32_t> support(const Logits& logits, const SamplingSettings& settings,
                            const Counts& counts = {}) {
    const Tokens tokens = draw(logits, settings, 200, counts);
    return {tokens.begin(), tokens.end()};
  }

  // Mixes all of kSettings in one batch.
  void expect_reference(const Logits& logits, int draws) {
    Counts counts(logits.size());
    for (size_t token = 0; token < counts.size(); token += 3) {
      counts[token] = (token % 2 == 0 ? kInPrompt : 0) + token % 5;
    }
    std::vector<SampleRow> rows;
    Tokens expected;
    for (int index = 0; index < draws; ++index) {
      for (SamplingSettings settings : kSettings) {
        settings.seed = hash_counter(logits.size(), rows.size());
        rows.push_back({.settings = settings, .draw = index});
        expected.push_back(reference::sample(logits, counts, rows.back()));
      }
    }
    EXPECT_EQ(sample(logits, rows, counts), expected);
  }
};

TEST_P(SampleTest, MatchesTheReferenceAtEverySize) {
  for (const int vocabulary : {1, 2, 33, 1000, 4097, 32768, kQwenVocabulary}) {
    SCOPED_TRACE(vocabulary);
    // These have eight significant bits, so many are equal.
    Logits logits = random_values(vocabulary, vocabulary, 3);
    const int draws = vocabulary > 5000 ? 1 : 8;
    expect_reference(logits, draws);
    for (size_t token = 0; token < logits.size(); ++token) {
      logits[token] += static_cast<float>(hash_counter(1, token) % 65536) * 0x1p-18F;
    }
    expect_reference(logits, draws);
  }
}

TEST_P(SampleTest, MatchesTheReferenceOnLopsidedRows) {
  Logits logits(20000, -2);
  expect_reference(logits, 2);
  // The best tokens are all neighbours.
  for (size_t token = 0; token < logits.size(); ++token) {
    logits[token] = static_cast<float>(token) / 256;
  }
  expect_reference(logits, 2);
  // Fewer tokens are allowed than top-k asks for.
  std::ranges::fill(logits, -kInfinity);
  std::fill_n(&logits[17000], 7, 1);
  logits[5] = 2;
  logits[6] = kNan;
  expect_reference(logits, 2);
}

TEST_P(SampleTest, GreedyTakesTheLowestOfEquals) {
  Logits logits(kQwenVocabulary, -1);
  for (const int token : {kQwenVocabulary - 1, 200000, 4097, 4096, 1, 0}) {
    logits[token] = token % 2 == 0 ? 0.0F : -0.0F;
    EXPECT_THAT(draw(logits, {.temperature = 0}, 1), ElementsAre(token));
  }
}

TEST_P(SampleTest, RepetitionPenaltyLowersSeenTokensOfEitherSign) {
  const SamplingSettings settings = {.temperature = 0, .repetition_penalty = 2};
  EXPECT_THAT(draw({5, 4, 3}, settings, 1, {kInPrompt, 1, 0}), ElementsAre(2));
  EXPECT_THAT(draw({-2, -2, -3}, settings, 1, {kInPrompt, 1, 0}), ElementsAre(2));
  EXPECT_THAT(draw({7, 4, 3}, settings, 1, {kInPrompt + 9, 1, 0}), ElementsAre(0));
}

TEST_P(SampleTest, PresenceAndFrequencyCountOnlyGeneratedTokens) {
  const SamplingSettings settings = {
      .temperature = 0, .presence_penalty = 1, .frequency_penalty = 0.5F};
  EXPECT_THAT(draw({3, 2.9F}, settings, 1, {kInPrompt, 0}), ElementsAre(0));
  EXPECT_THAT(draw({3, 0.4F}, settings, 1, {kInPrompt + 3, 0}), ElementsAre(0));
  EXPECT_THAT(draw({3, 0.6F}, settings, 1, {kInPrompt + 3, 0}), ElementsAre(1));
}

TEST_P(SampleTest, RepetitionPenaltyComesFirst) {
  const SamplingSettings settings = {
      .temperature = 0, .presence_penalty = 2, .repetition_penalty = 2};
  EXPECT_THAT(draw({8, 2.5F}, settings, 1, {1, 0}), ElementsAre(1));
}

TEST_P(SampleTest, TopKKeepsTheEqualsOfTheLast) {
  const Logits logits = {0.1F, 0.5F, 0.3F, 0.3F, 0.2F};
  EXPECT_THAT(support(logits, {.top_k = 1}), ElementsAre(1));
  EXPECT_THAT(support(logits, {.top_k = 2}), ElementsAre(1, 2, 3));
  EXPECT_THAT(support(logits, {.top_k = 4}), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(support(logits, {.top_k = 6}), ElementsAre(0, 1, 2, 3, 4));
}

TEST_P(SampleTest, TopPKeepsTheFewestThatReachIt) {
  const Logits logits = logarithms({0.15F, 0.4F, 0.05F, 0.25F, 0.15F});
  EXPECT_THAT(support(logits, {.top_p = 0}), ElementsAre(1));
  EXPECT_THAT(support(logits, {.top_p = 0.39F}), ElementsAre(1));
  EXPECT_THAT(support(logits, {.top_p = 0.41F}), ElementsAre(1, 3));
  EXPECT_THAT(support(logits, {.top_p = 0.66F}), ElementsAre(0, 1, 3, 4));
  // The best has 0.4 / 0.65 of what top-k leaves, and 0.16 / 0.27 at half the temperature.
  EXPECT_THAT(support(logits, {.top_k = 2, .top_p = 0.6F}), ElementsAre(1));
  EXPECT_THAT(support(logits, {.temperature = 0.5F, .top_p = 0.58F}), ElementsAre(1));
}

TEST_P(SampleTest, MinPIsRelativeToTheBest) {
  const Logits logits = logarithms({0.15F, 0.4F, 0.2F, 0.25F});
  EXPECT_THAT(support(logits, {.min_p = 0.45F}), ElementsAre(1, 2, 3));
  EXPECT_THAT(support(logits, {.min_p = 1}), ElementsAre(1));
  EXPECT_THAT(support(logits, {.temperature = 0.5F, .min_p = 0.3F}), ElementsAre(1, 3));
  // Had min-p come first, the best alone would reach this share.
  EXPECT_THAT(support(logits, {.top_p = 0.55F, .min_p = 0.6F}), ElementsAre(1, 3));
}

TEST_P(SampleTest, ATinyTemperatureIsGreedy) {
  for (const float temperature : {1e-6F, 2e-38F, 1e-44F}) {
    EXPECT_THAT(support({20, 31, 30}, {.temperature = temperature}), ElementsAre(1));
    EXPECT_THAT(support({-40, -30, -31}, {.temperature = temperature, .top_p = 0.9F}),
                ElementsAre(1));
  }
}

TEST_P(SampleTest, NanAndInfinitiesGiveValidTokens) {
  for (const SamplingSettings& settings : kSettings) {
    EXPECT_THAT(draw({kNan, -kInfinity, -90, -kNan}, settings, 4), testing::Each(2));
    EXPECT_THAT(draw({kNan, 80, kInfinity, 3}, settings, 4), testing::Each(2));
    EXPECT_THAT(draw({kNan, -kInfinity, kNan}, settings, 4),
                testing::Each(testing::AnyOf(0, 1, 2)));
  }
}

TEST_P(SampleTest, DrawsFollowTheSoftmax) {
  const Logits logits = {1, -1, 0.5F, 2, -2.5F, 0, 1.5F, 1};
  constexpr float kTemperature = 1.5F;
  constexpr int kDraws = 4000;
  const Tokens tokens = draw(logits, {.temperature = kTemperature, .seed = 7}, kDraws);
  double total = 0;
  for (const float logit : logits) {
    total += std::exp(logit / kTemperature);
  }
  double chi_square = 0;
  for (int token = 0; token < std::ssize(logits); ++token) {
    const double expected = kDraws * std::exp(logits[token] / kTemperature) / total;
    const auto seen = static_cast<double>(std::ranges::count(tokens, token));
    chi_square += std::pow(seen - expected, 2) / expected;
  }
  // With seven degrees of freedom, one seed in a thousand exceeds this.
  EXPECT_LT(chi_square, 24.3);
}

TEST_P(SampleTest, ARowDependsOnItsSeedAndNotOnItsBatch) {
  const Logits logits = random_values(9000, 1);
  const SamplingSettings settings = {.top_p = 0.9F, .seed = 5};
  const Tokens tokens = draw(logits, settings, 40);
  EXPECT_THAT(sample(logits, {{.settings = settings, .draw = 17}}), ElementsAre(tokens[17]));
  EXPECT_NE(draw(logits, {.top_p = 0.9F, .seed = 6}, 40), tokens);
}

// Sequences of four rows: a token and three drafts, of which the first `right` are what the
// reference draws. Every other row has a mask.
TEST_P(SampleTest, MasksAndDraftsGiveWhatOneCallForEachTokenWould) {
  constexpr int kRows = 4;
  for (const int vocabulary : {5, 1000, 4097}) {
    const int words = divide_up(vocabulary, kMaskWordBits);
    const Logits logits = random_values(vocabulary, vocabulary, 3);
    Logits all_logits;
    std::vector<SampleRow> rows;
    std::vector<Row> batch_rows;
    Tokens mask_indices;
    Counts masks;
    Tokens expected;
    Counts expected_counts;
    for (int sequence = 0; sequence < 3 * std::ssize(kSettings); ++sequence) {
      const int right = sequence % kRows;
      Counts counts(vocabulary);
      int32_t input = 0;
      for (int draw = 0; draw < kRows; ++draw) {
        rows.push_back({kSettings[sequence % kSettings.size()], sequence, draw, draw});
        batch_rows.push_back({.token = input});
        all_logits.insert(all_logits.end(), logits.begin(), logits.end());
        const bool masked = (sequence + draw) % 2 == 0;
        mask_indices.push_back(masked ? static_cast<int32_t>(masks.size()) / words : kNoMask);
        for (int word = 0; masked && word < words; ++word) {
          masks.push_back(static_cast<uint32_t>(hash_counter(1, masks.size())) | 16);
        }
        const int32_t token = reference::sample(logits, counts, rows.back(),
                                                std::span(masks).last(masked ? words : 0));
        expected.push_back(draw <= right ? token : kRejected);
        counts[token] += draw <= right ? 1 : 0;
        input = draw == right ? token + 1 : token;
      }
      expected_counts.insert(expected_counts.end(), counts.begin(), counts.end());
    }

    const auto count = static_cast<int>(rows.size());
    Tokens output_rows(count);
    std::iota(output_rows.rbegin(), output_rows.rend(), 0);
    std::ranges::reverse(batch_rows);
    backend().reserve_scratch({.limits = {.outputs = count}, .vocabulary = vocabulary});
    const DeviceTensor tensor(backend(), ScalarType::f32, count, vocabulary);
    upload_tensor(backend(), tensor.view(), all_logits);
    const DeviceArray<SampleRow> device_rows(backend(), rows);
    const DeviceArray<Row> device_batch_rows(backend(), batch_rows);
    const DeviceArray<int32_t> device_output_rows(backend(), output_rows);
    const DeviceArray<int32_t> device_mask_indices(backend(), mask_indices);
    const DeviceArray<uint32_t> device_masks(backend(), masks);
    const DeviceArray<uint32_t> counts(backend(), expected_counts.size());
    const DeviceArray<int32_t> tokens(backend(), count);
    backend().sample(
        {.logits = tensor.view(),
         .rows = device_rows.data(),
         .token_counts = counts.data(),
         .tokens = tokens.data(),
         .batch = {.rows = device_batch_rows.data(), .output_rows = device_output_rows.data()},
         .mask_indices = device_mask_indices.data(),
         .masks = device_masks.data()});
    EXPECT_EQ(tokens.download(count), expected);
    EXPECT_TRUE(counts.download(counts.size()) == expected_counts);
  }
}

TEST_P(SampleTest, AGuessAmongTheFirstTokensReadsTheCountsAndLeavesThem) {
  backend().reserve_scratch({.limits = {.outputs = 1}, .vocabulary = 5});
  const DeviceTensor logits(backend(), ScalarType::f32, 1, 3);
  upload_tensor(backend(), logits.view(), Logits{1, 3, 2});
  const Counts before = {0, 0, 0, 0, 0, 0, 1, 0, 0, 0};
  const DeviceArray<uint32_t> counts(backend(), before);
  const DeviceArray<SampleRow> row(
      backend(), std::array{SampleRow{{.temperature = 0, .presence_penalty = 2}, 1}});
  const DeviceArray<int32_t> token(backend(), 1);
  backend().sample({.logits = logits.view(),
                    .rows = row.data(),
                    .token_counts = counts.data(),
                    .tokens = token.data(),
                    .guess_vocabulary = 5});
  EXPECT_THAT(token.download(1), ElementsAre(2));
  EXPECT_EQ(counts.download(before.size()), before);
}

SLOOP_TEST_EVERY_BACKEND(SampleTest);

}  // namespace
}  // namespace sloop::test
