#pragma once

// From a camera's frame to the picture that GR00T's tower saw in training.

#include <string>
#include <vector>

#include "models/config.h"
#include "models/policy/input.h"
#include "models/qwen_vision/processor.h"
#include "tasks/policy/observation.h"

namespace sloop::groot {

// The frame is resized, cropped in its centre, and resized again.
struct ImageSteps {
  ImageSteps() = default;
  // From the settings of NVIDIA's processor or of LeRobot's step, which have the same keys.
  explicit ImageSteps(const Config& settings);

  bool pads_to_square = false;
  // If so, the shorter side is brought to `edge` by OpenCV's area method. If not, both sides are,
  // by Pillow's bicubic, and the result is `target`.
  bool keeps_aspect = true;
  int edge = 256;
  double kept_share = 0.95;  // Of each side.
  ImageSize target{256, 256};
};

class ViewReader {
 public:
  // `block` is the side, in pixels, of what becomes one token.
  ViewReader(const ImageSteps& steps, const qwen_vision::ImageRules& rules, int block, int history)
      : steps_(steps), rules_(rules), block_(block), history_(history) {}

  [[nodiscard]] int block() const { return block_; }
  [[nodiscard]] int most_blocks_of_frame() const;
  // Each camera's oldest frame, then each one's next, and so on. A key holds a frame, or a stack
  // of them from the oldest on. If they are too few, the oldest repeats.
  [[nodiscard]] std::vector<Frame> read(const Observation& observation,
                                        const std::vector<std::string>& keys) const;

 private:
  [[nodiscard]] ImageSize in_blocks(ImageSize size) const;
  [[nodiscard]] Frame prepare(Image image) const;
  [[nodiscard]] std::vector<Frame> read_camera(const Array& array, const std::string& key) const;

  ImageSteps steps_;
  qwen_vision::ImageRules rules_;
  int block_;
  int history_;
};

}  // namespace sloop::groot
