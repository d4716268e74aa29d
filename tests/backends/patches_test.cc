#include "ops/patches.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "tests/backends/backend_test.h"

namespace sloop::test {
namespace {

class PatchesTest : public BackendTest {};

// Bilinear resizing keeps a ramp a ramp, but for the edges, which it repeats.
double ramp_level(double x, double y, int channel) {
  return (3 * x + 7 * y + 20 * channel) / 255;
}

double source_place(int output, int inputs, int outputs) {
  return std::clamp((output + 0.5) * inputs / outputs - 0.5, 0.0, inputs - 1.0);
}

TEST_P(PatchesTest, FitsPicturesOfAnySize) {
  constexpr int kPatchSide = 17;
  constexpr int kAcross = 2;
  constexpr int kSide = kPatchSide * kAcross;
  constexpr int kColumns = 3 * kPatchSide * kPatchSide;
  constexpr float kBorder = -3;
  std::vector<Picture> pictures = {{nullptr, false, 45, 9, 0, 13, kSide, 6},
                                   {nullptr, true, 5, 11, 19, 0, 15, kSide},
                                   {nullptr, false, 1, 1, 0, 0, kSide, kSide}};
  std::vector<DeviceArray<std::byte>> memory;
  std::vector<float> expected;
  for (Picture& picture : pictures) {
    std::vector<float> floats;
    std::vector<uint8_t> bytes;
    for (int index = 0; index < 3 * picture.width * picture.height; ++index) {
      const auto [y, x] = std::div(index / 3, picture.width);
      floats.push_back(static_cast<float>(ramp_level(x, y, index % 3)));
      bytes.push_back(static_cast<uint8_t>(std::lround(255 * floats.back())));
    }
    picture.values =
        memory
            .emplace_back(backend(), picture.is_float ? std::as_bytes(std::span(floats))
                                                      : std::as_bytes(std::span(bytes)))
            .data();
    for (int patch = 0; patch < kAcross * kAcross; ++patch) {
      for (int column = 0; column < kColumns; ++column) {
        const int x = patch % kAcross * kPatchSide + column / 3 % kPatchSide - picture.box_left;
        const int y = patch / kAcross * kPatchSide + column / 3 / kPatchSide - picture.box_top;
        const double level =
            ramp_level(source_place(x, picture.width, picture.box_width),
                       source_place(y, picture.height, picture.box_height), column % 3);
        const bool is_border =
            std::min({x, y, picture.box_width - 1 - x, picture.box_height - 1 - y}) < 0;
        expected.push_back(is_border ? kBorder : static_cast<float>(2 * level - 1));
      }
    }
  }
  const DeviceArray<Picture> placed(backend(), pictures);
  const DeviceTensor output =
      make_poisoned(backend(), backend().activation_type(), 3 * kAcross * kAcross, kColumns);
  backend().cut_patches({placed.data(), kPatchSide, kAcross, kBorder, output.view()});
  const float tolerance = backend().activation_type() == ScalarType::f32 ? 1e-5F : 2.1e-3F;
  EXPECT_THAT(download_tensor(backend(), output.view()),
              testing::Pointwise(testing::FloatNear(tolerance), expected));
}

SLOOP_TEST_EVERY_BACKEND(PatchesTest);

}  // namespace
}  // namespace sloop::test
