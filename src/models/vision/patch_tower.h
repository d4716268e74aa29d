#pragma once

// What all vision towers share: packing images into a batch of patches, and running that.

#include <memory>
#include <span>
#include <vector>

#include "models/blocks/block.h"
#include "models/encoders/encoder.h"
#include "models/tower.h"
#include "models/vision/patches.h"

namespace sloop {

// A row is a patch, whose second and third positions are its line and column.
struct PatchPass : PackedPass {
  static constexpr int kTableTaps = 4;

  Tensor pixels;  // Each patch's frames side by side, each in [y, x, channel] order.
  // The rows of a table of learned positions that add up to each patch's, and their shares.
  RowIndices table_rows;
  const float* table_shares = nullptr;
  RowIndices blocks;  // The patches of each block.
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

// Its inputs are Patches. A family adds the way from a file to those.
class PatchTower : public Tower {
 public:
  [[nodiscard]] TowerInfo info() const final { return info_; }
  void load(const LoadProgress& progress) final;
  std::vector<Tensor> encode(std::span<const MediaInput* const> inputs) final;

 protected:
  struct Design {
    Patching patching;
    int width = 0;
    int levels = 1;
    int most_rows = 0;
    Encoder<PatchNetwork>::Build build;
  };
  PatchTower(const TowerSource& source, const Design& design);

 private:
  [[nodiscard]] size_t own_bytes() const;
  void upload_places(const Patches& patches, std::span<Row> rows, int first);
  void upload_pixels(const Patches& patches, int first);

  Backend& backend_;
  Patching patching_;
  BatchLimits limits_;
  Encoder<PatchNetwork> encoder_;
  TowerInfo info_;
  DeviceTensor frame_;  // One frame of each patch of one input, on its way to `pixels_`.
  DeviceTensor pixels_;
  DeviceArray<int32_t> counting_;  // 0, 1, 2 and so on.
  DeviceArray<int32_t> table_rows_;
  DeviceArray<float> table_shares_;
  std::vector<DeviceTensor> outputs_;  // For each level.
};

}  // namespace sloop
