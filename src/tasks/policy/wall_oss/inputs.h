#pragma once

// From cameras, a task and a state to the frames and the prompt that WALL-OSS was trained on.

#include <span>
#include <string>
#include <vector>

#include "models/qwen_vision/processor.h"
#include "tasks/policy/qwen_prompt.h"
#include "tasks/policy/wall_oss/training.h"

namespace sloop::wall_oss {

class Cameras {
 public:
  // The names are the training's, such as "face_view". `processor` is the image processor's config.
  Cameras(std::vector<std::string> names, const Training& training, const Config& processor,
          int block);

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] int block() const { return block_; }
  [[nodiscard]] const PixelScale& scale() const { return processor_.scale; }
  // Of all frames together.
  [[nodiscard]] int most_blocks() const;
  [[nodiscard]] ImageSize usual_size() const;
  [[nodiscard]] Image resize(Image image, size_t camera) const;

 private:
  std::vector<std::string> names_;
  std::vector<int> long_edges_;
  int block_;
  int least_pixels_;
  int most_pixels_;
  qwen_vision::ImageRules processor_;
};

// The decimal bins of the values whose mask is 1, which are normalised and clipped.
std::string spell_state(std::span<const double> state, std::span<const float> mask, int bins);

// Adds the system turn, and the user turn up to its last picture.
void open_prompt(QwenPrompt& prompt, const Training& training, const Cameras& cameras,
                 std::span<const Frame> frames);

}  // namespace sloop::wall_oss
