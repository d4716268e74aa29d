#pragma once

// Packs images into one batch of patches in a back end's memory, with room for a tower's results.

#include <optional>
#include <span>
#include <vector>

#include "models/encoders/encoder.h"
#include "models/vision/patch_network.h"

namespace sloop {

class PatchFeed {
 public:
  struct Design {
    Patching patching;
    int width = 0;  // Of the tower's results.
    int levels = 1;
    int most_rows = 0;  // Blocks, of all images together.
    int most_images = 0;
    int window_blocks = 0;  // A side. 0: the tower has no windows.

    [[nodiscard]] BatchLimits limits() const;
    [[nodiscard]] size_t bytes(const Backend& backend) const;
  };

  // The encoder must be loaded for the design's limits.
  PatchFeed(EncoderMemory& encoder, const Design& design);

  // It begins a pass of the encoder. Passes of one shape refer to the same memory.
  PatchPass upload(const PatchNetwork& tower, std::span<const Patches* const> images);
  // Where the tower is to write, for that pass.
  [[nodiscard]] std::vector<Tensor> levels(const PatchPass& pass) const;

 private:
  void upload_pixels(const Patches& patches, int first);

  EncoderMemory& encoder_;
  Design design_;
  DeviceTensor frame_;  // One frame of each patch of one image, on its way to `pixels_`.
  DeviceTensor pixels_;
  DeviceArray<int32_t> counting_;  // 0, 1, 2 and so on.
  DeviceArray<int32_t> table_rows_;
  DeviceArray<float> table_shares_;
  std::optional<WindowFeed> windows_;
  std::vector<DeviceTensor> outputs_;  // For each level.
};

}  // namespace sloop
