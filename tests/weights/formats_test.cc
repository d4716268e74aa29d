#include "weights/formats.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "weights/formats/q4_quantize.h"
#include "weights/formats/q8.h"

namespace sloop::test {
namespace {

using Group = std::array<float, kGroupSize>;

// Normal weights at the scales that checkpoints have. Some groups get an outlier or a shift.
std::vector<Group> sample_groups() {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<Group> groups(3000);
  for (size_t index = 0; index < groups.size(); ++index) {
    const float scale = std::ldexp(1.0F, static_cast<int>(index % 17) - 13);
    const float shift = index % 7 == 0 ? normal(random) * 3 : 0;
    std::ranges::generate(groups[index], [&] { return (normal(random) + shift) * scale; });
    groups[index][index % kGroupSize] *= index % 5 == 0 ? 20 : 1;
  }
  return groups;
}

Group equal_importance() {
  Group importance{};
  importance.fill(1);
  return importance;
}

Group through_guided_q4(const Group& values, const Group& importance) {
  std::array<uint8_t, kGroupSize> codes{};
  const uint16_t header = q4::quantize(values.data(), importance.data(), codes.data());
  EXPECT_LE(std::ranges::max(codes), 15);
  Group decoded{};
  std::ranges::transform(codes, decoded.begin(),
                         [&](auto code) { return q4::decode(header, code); });
  return decoded;
}

Group through_q4(const Group& values) {
  return through_guided_q4(values, equal_importance());
}

Group through_q8(const Group& values) {
  std::array<int8_t, kGroupSize> codes{};
  const uint16_t header = q8::quantize(values.data(), codes.data());
  EXPECT_GE(std::ranges::min(codes), -127);
  Group decoded{};
  std::ranges::transform(codes, decoded.begin(),
                         [&](auto code) { return q8::decode(header, code); });
  return decoded;
}

TEST(Q4, EveryHeaderMeansWhatItsLayoutSays) {
  for (int header = 0; header < 1 << 16; ++header) {
    const int exponent = (header >> 11) - 24;
    const int mantissa = (header >> 6) & 31;
    const double scale = std::ldexp(1 + mantissa / 32.0, exponent);
    // The offset lies this many 64ths along the binade of 16 * scale, and perhaps into the next.
    const int steps = 2 * mantissa + (header & 63);
    const double offset = std::ldexp(1 + (steps % 64) / 64.0, exponent + 4 + steps / 64);
    ASSERT_EQ(q4::decode(header, 0), 16 * scale - offset) << header;
    ASSERT_EQ(q4::decode(header, 15), 31 * scale - offset) << header;
  }
}

TEST(Q4, IsMoreAccurateThanRoundingToAnExactGridOverTheRange) {
  double error = 0;
  double plain_error = 0;
  for (const Group& values : sample_groups()) {
    const double low = std::min(0.0F, std::ranges::min(values));
    const double step = (std::max(0.0F, std::ranges::max(values)) - low) / 15;
    const Group decoded = through_q4(values);
    for (int index = 0; index < kGroupSize; ++index) {
      const double place = (values[index] - low) / step;
      const double miss = (decoded[index] - values[index]) / step;
      ASSERT_LE(std::abs(miss), 1.5);
      error += miss * miss;
      plain_error += std::pow(std::round(place) - place, 2);
    }
  }
  EXPECT_LT(error, 0.9 * plain_error);
}

TEST(Q4, PutsAnImportantColumnCloseToALevel) {
  constexpr int kColumn = 11;
  Group importance = equal_importance();
  importance[kColumn] = 1000;
  double error = 0;
  double unguided_error = 0;
  for (const Group& values : sample_groups()) {
    const double range = std::ranges::max(values) - std::ranges::min(values);
    const auto squared_miss = [&](const Group& decoded) {
      return std::pow((decoded[kColumn] - values[kColumn]) / range, 2);
    };
    error += squared_miss(through_guided_q4(values, importance));
    unguided_error += squared_miss(through_q4(values));
  }
  EXPECT_LT(error, 0.05 * unguided_error);
}

TEST(Q8, MissesByAtMostHalfAStep) {
  for (const Group& values : sample_groups()) {
    const double largest = std::max(std::ranges::max(values), -std::ranges::min(values));
    // The scale is rounded up to an F16, whose spacing is 2^-10 of its size and at least 2^-24.
    const double step = largest / 127 * (1 + 0x1p-10) + 0x1p-24;
    const Group decoded = through_q8(values);
    for (int index = 0; index < kGroupSize; ++index) {
      ASSERT_NEAR(decoded[index], values[index], 0.5001 * step);
    }
  }
}

TEST(Quantisers, KeepZerosAndStayFiniteOnAnyInput) {
  using Limits = std::numeric_limits<float>;
  for (const auto through : {through_q4, through_q8}) {
    EXPECT_EQ(through(Group{}), Group{});
    for (const float extreme : {Limits::denorm_min(), Limits::max(), Limits::lowest(),
                                Limits::infinity(), Limits::quiet_NaN()}) {
      for (const float value : through(Group{extreme, 0.5F})) {
        EXPECT_TRUE(std::isfinite(value)) << extreme;
      }
    }
  }
}

}  // namespace
}  // namespace sloop::test
