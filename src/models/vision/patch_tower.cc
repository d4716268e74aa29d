#include "models/vision/patch_tower.h"

namespace sloop {
namespace {

// Enough for the small frames of a long video to fill a batch.
constexpr int kMostImagesOfBatch = 64;

}  // namespace

PatchTower::PatchTower(const TowerSource& source, const Design& design)
    : design_{.patching = design.patching,
              .width = design.width,
              .levels = design.levels,
              .most_rows = design.most_rows,
              .most_images = kMostImagesOfBatch},
      encoder_(source.backend, source.weights, std::nullopt, design.build),
      info_{.width = design.width,
            .levels = design.levels,
            .most_rows = design.most_rows,
            .most_inputs = kMostImagesOfBatch,
            .weight_bytes = encoder_.info().weight_bytes} {
  info_.working_bytes =
      encoder_.bytes(design_.limits()) - info_.weight_bytes + design_.bytes(source.backend);
}

void PatchTower::load(const LoadProgress& progress) {
  encoder_.load(design_.limits(), progress);
  feed_.emplace(encoder_, design_);
}

std::vector<Tensor> PatchTower::encode(std::span<const MediaInput* const> inputs) {
  std::vector<const Patches*> images;
  for (const MediaInput* input : inputs) {
    images.push_back(&dynamic_cast<const Patches&>(*input));
  }
  const PatchPass pass = feed_->upload(encoder_.network(), images);
  std::vector<Tensor> levels = feed_->levels(pass);
  encoder_.network().forward(pass, levels);
  return levels;
}

}  // namespace sloop
