#pragma once

#include <cstdint>

#include "base/tensor.h"

namespace sloop {

// A picture in back-end memory, and the box of a square that it is stretched over.
struct Picture {
  const void* values = nullptr;  // [height, width, 3]: bytes, or floats from 0 to 1.
  bool is_float = false;
  int32_t width = 0;
  int32_t height = 0;
  int32_t box_left = 0;
  int32_t box_top = 0;
  int32_t box_width = 0;
  int32_t box_height = 0;

  // At a pixel of the box, from 0 to 1. It is PyTorch's bilinear resizing, without antialiasing.
  [[nodiscard]] SLOOP_HOST_DEVICE float level(int x, int y, int channel) const {
    const Neighbours across = neighbours(x, width, box_width);
    const Neighbours down = neighbours(y, height, box_height);
    const auto along = [&](int64_t line) {
      return (1 - across.share) * stored((line * width + across.first) * 3 + channel) +
             across.share * stored((line * width + across.second) * 3 + channel);
    };
    const float value = (1 - down.share) * along(down.first) + down.share * along(down.second);
    return is_float ? value : value / 255;
  }

 private:
  // The two inputs on either side of an output's centre.
  struct Neighbours {
    int first;
    int second;
    float share;  // Of the second.
  };

  SLOOP_HOST_DEVICE static Neighbours neighbours(int output, int inputs, int outputs) {
    const float step = static_cast<float>(inputs) / static_cast<float>(outputs);
    const float centre = step * (static_cast<float>(output) + 0.5F) - 0.5F;
    if (centre <= 0) {
      return {0, 0, 0};
    }
    const int first = static_cast<int>(centre);
    if (first >= inputs - 1) {
      return {inputs - 1, inputs - 1, 0};
    }
    return {first, first + 1, centre - static_cast<float>(first)};
  }

  [[nodiscard]] SLOOP_HOST_DEVICE float stored(int64_t index) const {
    return is_float ? static_cast<const float*>(values)[index]
                    : static_cast<float>(static_cast<const uint8_t*>(values)[index]);
  }
};

// Fits each picture into a square, maps its levels to -1..1, and cuts it into patches in row order.
// The pictures are read when it runs, so one recording serves any of their sizes.
struct CutPatches {
  const Picture* pictures = nullptr;  // In back-end memory.
  int patch_side = 0;
  int patches_across = 0;
  float border = -1;  // The value outside a picture's box.
  // Activations, [pictures * patches_across^2, 3 * patch_side^2]. A patch is [row, column,
  // channel].
  Tensor output;

  [[nodiscard]] SLOOP_HOST_DEVICE float value(int row, int pixel, int channel) const {
    const int strip = row / patches_across;
    const Picture& picture = pictures[strip / patches_across];
    const int x = row % patches_across * patch_side + pixel % patch_side - picture.box_left;
    const int y = strip % patches_across * patch_side + pixel / patch_side - picture.box_top;
    const bool is_inside = x >= 0 && x < picture.box_width && y >= 0 && y < picture.box_height;
    return is_inside ? 2 * picture.level(x, y, channel) - 1 : border;
  }
};

}  // namespace sloop
