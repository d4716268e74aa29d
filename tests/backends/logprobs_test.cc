#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/backends/backend_test.h"

namespace sloop::test {
namespace {

class LogprobsTest : public BackendTest {
 protected:
  DeviceTensor make_logits(const std::vector<float>& values, int columns) {
    DeviceTensor logits =
        make_poisoned(backend(), ScalarType::f32, values.size() / columns, columns);
    upload_tensor(backend(), logits.view(), values);
    return logits;
  }

  std::vector<TokenValue> run(const std::vector<float>& values, const std::vector<int32_t>& tokens,
                              int alternatives) {
    const DeviceTensor logits = make_logits(values, values.size() / tokens.size());
    const DeviceArray<int32_t> given(backend(), tokens);
    const DeviceArray<TokenValue> results(backend(), tokens.size() * (1 + alternatives));
    backend().logprobs({logits.view(), alternatives, given.data(), results.data()});
    return results.download(results.size());
  }
};
SLOOP_TEST_EVERY_BACKEND(LogprobsTest);

TEST_P(LogprobsTest, AgreeWithThePlainFormula) {
  for (const int columns : {20, 301, 5000}) {
    // Values of BF16 precision have many equals.
    const std::vector<float> values = random_values(3 * columns, columns, 4);
    const std::vector<int32_t> tokens = {0, columns - 1, 7};
    const std::vector<TokenValue> alone = run(values, tokens, 0);
    const std::vector<TokenValue> results = run(values, tokens, kMaxAlternatives);
    for (int row = 0; row < 3; ++row) {
      const auto logits = std::span(values).subspan(row * columns, columns);
      double sum = 0;
      for (const double logit : logits) {
        sum += std::exp(logit);
      }
      std::vector<int32_t> expected(columns);
      std::iota(expected.begin(), expected.end(), 0);
      std::ranges::stable_sort(expected, {}, [&](int token) { return -logits[token]; });
      expected.insert(expected.begin(), tokens[row]);

      const TokenValue* actual = &results[row * (1 + kMaxAlternatives)];
      for (int place = 0; place <= kMaxAlternatives; ++place) {
        EXPECT_EQ(actual[place].token, expected[place]);
        EXPECT_NEAR(actual[place].value, logits[expected[place]] - std::log(sum), 1e-4);
      }
      EXPECT_EQ(alone[row].value, actual[0].value);
    }
  }
}

TEST_P(LogprobsTest, NanRanksLastAndInfinityTakesAll) {
  const std::vector<TokenValue> results = run({NAN, 1, 1, 5, INFINITY, NAN}, {0, 1}, 3);
  EXPECT_EQ(results[0].value, -INFINITY);
  EXPECT_EQ(results[1].token, 1);
  EXPECT_NEAR(results[1].value, std::log(0.5), 1e-6);
  EXPECT_EQ(results[3].token, 0);
  EXPECT_EQ(results[4].value, 0);
}

TEST_P(LogprobsTest, BiasChangesOnlyTheLogitsThatItNames) {
  constexpr int kColumns = 1000;
  std::vector<float> expected = random_values(2 * kColumns, 1);
  const DeviceTensor logits = make_logits(expected, kColumns);
  std::vector<BiasEntry> entries;
  for (int index = 1; index < 2 * kColumns; index += 3) {
    entries.push_back({index / kColumns, index % kColumns, index - 700.0F});
    expected[index] += entries.back().value;
  }
  const DeviceArray<BiasEntry> bias(backend(), entries);
  backend().add_bias({logits.view(), bias.data(), static_cast<int>(entries.size())});
  EXPECT_EQ(download_tensor(backend(), logits.view()), expected);
}

}  // namespace
}  // namespace sloop::test
