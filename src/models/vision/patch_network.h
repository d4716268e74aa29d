#pragma once

// What a vision tower's network is to whoever runs it.

#include <array>
#include <span>

#include "models/encoders/encoder.h"
#include "models/vision/patch_windows.h"
#include "models/vision/patches.h"

namespace sloop {

// A row is a patch, whose second and third positions are its line and column.
struct PatchPass : PackedPass {
  static constexpr int kTableTaps = 4;

  Tensor pixels;  // Each patch's frames side by side, each in [y, x, channel] order.
  // The rows of a table of learned positions that add up to each patch's, and their shares.
  RowIndices table_rows;
  const float* table_shares = nullptr;
  RowIndices blocks;                      // The patches of each block.
  const PatchWindows* windows = nullptr;  // For a tower that has any.
};

class PatchNetwork {
 public:
  PatchNetwork() = default;
  PatchNetwork(const PatchNetwork&) = delete;
  PatchNetwork& operator=(const PatchNetwork&) = delete;
  virtual ~PatchNetwork() = default;

  struct TableTap {
    int32_t row = -1;
    float share = 0;
  };
  using TableTaps = std::array<TableTap, PatchPass::kTableTaps>;
  [[nodiscard]] virtual TableTaps table_taps(const Patches& /*image*/,
                                             Patches::Place /*place*/) const {
    return {};
  }

  // Each level gets a row for each block.
  virtual void forward(const PatchPass& pass, std::span<const Tensor> levels) const = 0;
};

}  // namespace sloop
