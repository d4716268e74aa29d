#include "backends/factory.h"
#include "models/pi05/runner.h"
#include "tests/base/support.h"
#include "weights/random_weights.h"

namespace sloop::test {
namespace {

TEST(Pi05Test, RandomWeightsAreAsManyAsThePublishedOnes) {
  constexpr double kTower = 27 * (4.0 * 1152 * 1152 + 2.0 * 1152 * 4304) + 1152 * (588 + 2048);
  constexpr double kAttention = 2.0 * 2048 * 2048 + 2 * 2048 * 256;
  // Nothing reads the output of the last layer's MLP.
  constexpr double kBackbone = 18 * kAttention + 17 * 3.0 * 2048 * 16384 + 257152.0 * 2048;
  constexpr double kExpert = 18 * (2.0 * 1024 * 2048 + 2 * 1024 * 256 + 3.0 * 1024 * 4096);
  constexpr double kMostInNormsAndBiases = 2e6;

  const auto backend = make_backend({.device = "cpu", .threads = 1});
  const RandomWeights weights;
  const Pi05Runner runner(*backend, weights, Pi05Shape(), std::nullopt,
                          {.views = 2, .horizon = 10, .steps = 1});
  EXPECT_NEAR(static_cast<double>(runner.info().parameters), kTower + kBackbone + kExpert,
              kMostInNormsAndBiases);
  EXPECT_EQ(runner.shape().vision.image_side(), 224);
}

}  // namespace
}  // namespace sloop::test
