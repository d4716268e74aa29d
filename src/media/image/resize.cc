// Models are trained on Pillow's results, so this keeps its roundings: along rows first and then
// down columns, with fixed-point weights and 8 bits in between.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "media/image.h"

namespace sloop {
namespace {

constexpr int kFractionBits = 22;
constexpr int32_t kFixedHalf = 1 << (kFractionBits - 1);

// Keys' cubic, with a = -0.5.
double cubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) {
    return (1.5 * x - 2.5) * x * x + 1;
  }
  return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

double triangle(double distance) {
  return std::max(0.0, 1 - std::abs(distance));
}

struct Filter {
  double (*weight)(double distance);
  double reach;  // The distance from which the weight is zero.
};

// The inputs that one output is a weighted sum of.
struct Taps {
  int first = 0;
  std::vector<int32_t> weights;
};

std::vector<Taps> plan_taps(Filter filter, int inputs, int outputs) {
  const double step = static_cast<double>(inputs) / outputs;
  const double stretch = std::max(step, 1.0);
  std::vector<Taps> plan(outputs);
  std::vector<double> weights;
  for (int output = 0; output < outputs; ++output) {
    const double centre = (output + 0.5) * step;
    const int first = std::max(0, static_cast<int>(std::lround(centre - filter.reach * stretch)));
    const int end =
        std::min(inputs, static_cast<int>(std::lround(centre + filter.reach * stretch)));
    weights.clear();
    for (int input = first; input < end; ++input) {
      weights.push_back(filter.weight((input - centre + 0.5) * (1 / stretch)));
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    plan[output].first = first;
    for (const double weight : weights) {
      plan[output].weights.push_back(
          static_cast<int32_t>(std::lround(weight / total * (1 << kFractionBits))));
    }
  }
  return plan;
}

uint8_t to_byte(int32_t sum) {
  return static_cast<uint8_t>(std::clamp((sum + kFixedHalf) >> kFractionBits, 0, 255));
}

Image blank_image(ImageSize size) {
  return {size, std::vector<uint8_t>(size.pixels() * Image::kChannels)};
}

Image resize_rows(Filter filter, const Image& image, int width) {
  const std::vector<Taps> plan = plan_taps(filter, image.size.width, width);
  Image resized = blank_image({width, image.size.height});
  uint8_t* next = resized.values.data();
  for (int64_t row = 0; row < image.size.height; ++row) {
    for (const Taps& taps : plan) {
      const uint8_t* pixel =
          &image.values[(row * image.size.width + taps.first) * Image::kChannels];
      std::array<int32_t, Image::kChannels> sums{};
      for (const int32_t weight : taps.weights) {
        for (int32_t& sum : sums) {
          sum += weight * *pixel++;
        }
      }
      next = std::ranges::transform(sums, next, to_byte).out;
    }
  }
  return resized;
}

Image resize_columns(Filter filter, const Image& image, int height) {
  const size_t row_values = static_cast<size_t>(image.size.width) * Image::kChannels;
  Image resized = blank_image({image.size.width, height});
  uint8_t* next = resized.values.data();
  std::vector<int32_t> sums(row_values);
  for (const Taps& taps : plan_taps(filter, image.size.height, height)) {
    std::ranges::fill(sums, 0);
    const uint8_t* row = &image.values[taps.first * row_values];
    for (const int32_t weight : taps.weights) {
      for (size_t index = 0; index < row_values; ++index) {
        sums[index] += weight * row[index];
      }
      row += row_values;
    }
    next = std::ranges::transform(sums, next, to_byte).out;
  }
  return resized;
}

Image resize(Filter filter, const Image& image, ImageSize size) {
  if (size.width == image.size.width) {
    return size.height == image.size.height ? image : resize_columns(filter, image, size.height);
  }
  Image resized = resize_rows(filter, image, size.width);
  if (size.height != image.size.height) {
    resized = resize_columns(filter, resized, size.height);
  }
  return resized;
}

}  // namespace

Image resize_bicubic(const Image& image, ImageSize size) {
  return resize({cubic, 2}, image, size);
}

Image resize_bilinear(const Image& image, ImageSize size) {
  return resize({triangle, 1}, image, size);
}

}  // namespace sloop
