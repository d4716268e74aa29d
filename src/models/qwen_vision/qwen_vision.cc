#include "models/qwen_vision/qwen_vision.h"

#include <string>

#include "models/qwen_vision/network.h"
#include "models/qwen_vision/processor.h"

namespace sloop {
namespace qwen_vision {
namespace {

class VisionTower final : public PatchTower {
 public:
  VisionTower(const TowerSource& source, const NetworkConfig& network, const Processor& processor)
      : PatchTower(source, {.patching = network.patching,
                            .width = network.output_width,
                            .levels = 1 + static_cast<int>(network.tapped_layers.size()),
                            .most_rows = processor.most_rows(),
                            .build =
                                [network](ModelBuilder& builder) {
                                  return std::make_unique<VisionNetwork>(builder, network);
                                }}),
        processor_(processor) {}

  [[nodiscard]] std::string_view placeholder(MediaKind kind) const override {
    if (kind == MediaKind::audio) {
      return {};
    }
    return kind == MediaKind::image ? "<|image_pad|>" : "<|video_pad|>";
  }

  [[nodiscard]] std::vector<MediaPiece> prepare(MediaKind kind,
                                                std::string_view file) const override {
    return kind == MediaKind::image ? processor_.prepare_image(file)
                                    : processor_.prepare_video(file);
  }

 private:
  Processor processor_;
};

}  // namespace
}  // namespace qwen_vision

std::unique_ptr<Tower> open_qwen_vision(const TowerSource& source) {
  for (const std::string prefix : {"model.visual.", "visual.", "model.language_model.visual."}) {
    if (source.config.has("vision_config") && source.weights.has(prefix + "pos_embed.weight")) {
      const qwen_vision::NetworkConfig network(source.config, prefix);
      return std::make_unique<qwen_vision::VisionTower>(
          source, network, qwen_vision::Processor(source, network.patching));
    }
  }
  return nullptr;
}

}  // namespace sloop
