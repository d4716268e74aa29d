// OpenCV's INTER_AREA, which is two methods: a mean over each output's area where neither side
// grows, and otherwise a blend of the two inputs that an output overlaps.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <utility>

#include "media/image.h"

namespace sloop {
namespace {

constexpr int kPixelValues = Image::kChannels;

// Sums of both axes' shares of a byte just fit 32 bits.
constexpr int kShareBits = 12;

// The inputs under one output, and their shares, which add up to exactly one.
struct Cover {
  int first = 0;
  std::vector<uint16_t> shares;
};

std::vector<Cover> plan_covers(int64_t inputs, int64_t outputs) {
  std::vector<Cover> plan(outputs);
  for (int64_t output = 0; output < outputs; ++output) {
    // In units of 1 / outputs of an input.
    const int64_t start = output * inputs;
    plan[output].first = static_cast<int>(start / outputs);
    int64_t given = 0;
    for (int64_t input = start / outputs; input * outputs < start + inputs; ++input) {
      const int64_t covered = std::min((input + 1) * outputs - start, inputs);
      const int64_t due = ((covered << kShareBits) + inputs / 2) / inputs;
      plan[output].shares.push_back(static_cast<uint16_t>(due - given));
      given = due;
    }
  }
  return plan;
}

Image average_areas(const Image& image, ImageSize size) {
  const size_t row_values = static_cast<size_t>(image.size.width) * kPixelValues;
  const std::vector<Cover> across = plan_covers(image.size.width, size.width);
  Image result{size, std::vector<uint8_t>(size.pixels() * kPixelValues)};
  uint8_t* next = result.values.data();
  std::vector<uint32_t> line(row_values);
  uint32_t* const sums = line.data();
  for (const Cover& down : plan_covers(image.size.height, size.height)) {
    std::ranges::fill(line, 0);
    const uint8_t* row = &image.values[down.first * row_values];
    for (const uint16_t share : down.shares) {
      for (size_t index = 0; index < row_values; ++index) {
        sums[index] += static_cast<uint32_t>(share) * row[index];
      }
      row += row_values;
    }
    for (const Cover& cover : across) {
      const uint32_t* value = sums + std::ptrdiff_t{cover.first} * kPixelValues;
      std::array<uint32_t, kPixelValues> totals{};
      for (const uint16_t share : cover.shares) {
        for (uint32_t& total : totals) {
          total += share * *value++;
        }
      }
      for (const uint32_t total : totals) {
        *next++ = static_cast<uint8_t>((total + (1U << (2 * kShareBits - 1))) >> (2 * kShareBits));
      }
    }
  }
  return result;
}

// The shares, of 11 bits, of input `first` and of the next.
struct Blend {
  int first = 0;
  std::array<int16_t, 2> shares{};
};

Blend blend_of(int output, int inputs, int outputs) {
  constexpr float kWhole = 2048;
  const double growth = static_cast<double>(outputs) / inputs;
  const auto first = static_cast<int>(std::floor(output * (1 / growth)));
  auto share = static_cast<float>(output + 1 - (first + 1) * growth);
  share = share <= 0 || first + 1 >= inputs ? 0 : share - std::floor(share);
  return {std::min(first, inputs - 1),
          {static_cast<int16_t>(std::lrint((1 - share) * kWhole)),
           static_cast<int16_t>(std::lrint(share * kWhole))}};
}

// Blends along one row at a time. It goes by stretches of outputs whose inputs are consecutive, so
// that the inner loop is one of vectors.
class RowBlender {
 public:
  RowBlender(int inputs, int outputs) : line_((inputs + size_t{1}) * kPixelValues) {
    for (int output = 0; output < outputs; ++output) {
      const Blend blend = blend_of(output, inputs, outputs);
      const int input = blend.first * kPixelValues;
      if (stretches_.empty() || stretches_.back().input + stretches_.back().length != input) {
        stretches_.push_back({.output = output * kPixelValues, .input = input});
      }
      stretches_.back().length += kPixelValues;
      shares_[0].insert(shares_[0].end(), kPixelValues, blend.shares[0]);
      shares_[1].insert(shares_[1].end(), kPixelValues, blend.shares[1]);
    }
  }

  // The results have 7 bits of fraction.
  void blend_row(const uint8_t* row, std::vector<int16_t>& results) {
    std::copy_n(row, line_.size() - kPixelValues, line_.begin());
    for (const Stretch& stretch : stretches_) {
      const int16_t* input = &line_[stretch.input];
      const int16_t* left = &shares_[0][stretch.output];
      const int16_t* right = &shares_[1][stretch.output];
      int16_t* output = &results[stretch.output];
      for (int index = 0; index < stretch.length; ++index) {
        const int sum = input[index] * left[index] + input[index + kPixelValues] * right[index];
        output[index] = static_cast<int16_t>(sum >> 4);
      }
    }
  }

 private:
  struct Stretch {
    int output = 0;  // All count values.
    int input = 0;
    int length = 0;
  };

  std::vector<int16_t> line_;  // With a last pixel of zeros.
  std::vector<Stretch> stretches_;
  std::array<std::vector<int16_t>, 2> shares_;
};

// With OpenCV's roundings.
Image blend_neighbours(const Image& image, ImageSize size) {
  const size_t input_values = static_cast<size_t>(image.size.width) * kPixelValues;
  const size_t row_values = static_cast<size_t>(size.width) * kPixelValues;
  RowBlender blender(image.size.width, size.width);
  // The latest even row of the input and the latest odd one, blended along.
  std::array blended = {std::vector<int16_t>(row_values), std::vector<int16_t>(row_values)};
  std::array held = {-1, -1};
  const auto input_row = [&](int row) {
    if (std::exchange(held[row % 2], row) != row) {
      blender.blend_row(&image.values[row * input_values], blended[row % 2]);
    }
    return blended[row % 2].data();
  };
  Image result{size, std::vector<uint8_t>(size.pixels() * kPixelValues)};
  for (int row = 0; row < size.height; ++row) {
    const auto [first, shares] = blend_of(row, image.size.height, size.height);
    const int16_t* above = input_row(first);
    const int16_t* below = input_row(std::min(first + 1, image.size.height - 1));
    uint8_t* output = &result.values[row * row_values];
    for (size_t index = 0; index < row_values; ++index) {
      const auto upper = static_cast<int16_t>(shares[0] * above[index] >> 16);
      const auto lower = static_cast<int16_t>(shares[1] * below[index] >> 16);
      output[index] = static_cast<uint8_t>((upper + lower + 2) >> 2);
    }
  }
  return result;
}

}  // namespace

Image resize_area(const Image& image, ImageSize size) {
  const bool grows = size.width > image.size.width || size.height > image.size.height;
  return grows ? blend_neighbours(image, size) : average_areas(image, size);
}

}  // namespace sloop
