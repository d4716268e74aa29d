#pragma once

// What all vision towers of chat models share: running a network over a batch of images.

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "models/blocks/block.h"
#include "models/tower.h"
#include "models/vision/patch_feed.h"

namespace sloop {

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
  PatchFeed::Design design_;
  Encoder<PatchNetwork> encoder_;
  TowerInfo info_;
  std::optional<PatchFeed> feed_;
};

}  // namespace sloop
