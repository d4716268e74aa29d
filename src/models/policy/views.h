#pragma once

#include <optional>
#include <span>
#include <vector>

#include "models/encoders/encoder.h"
#include "models/policy/input.h"
#include "models/policy/siglip.h"
#include "ops/patches.h"

namespace sloop {

// The size of a frame in a square that its longer side fills. It may have no pixels.
ImageSize fitted_size(ImageSize frame, int side);

// Where a frame lies in the square.
enum class Anchor : uint8_t { centre, bottom_right };

// The cameras' frames on the device, as a Siglip takes them. They go there as they came, and are
// fitted into squares by an op.
class Views {
 public:
  Views(Backend& backend, SiglipShape shape, const FlowSettings& settings, Anchor anchor);

  [[nodiscard]] int count() const { return settings_.views; }
  [[nodiscard]] int rows() const { return count() * shape_.view_patches(); }
  // A frame that has more bytes than a square of floats takes more, once one has come.
  [[nodiscard]] size_t bytes() const;
  // The encoder is loaded for those limits, and begins no other pack.
  void load(EncoderMemory& encoder, const BatchLimits& limits);

  void upload(std::span<const Frame> frames);
  [[nodiscard]] const Pass& pass() const { return *pass_; }
  // It calls nothing but ops.
  [[nodiscard]] Tensor cut_patches() const;

 private:
  [[nodiscard]] size_t square_bytes() const;

  Backend& backend_;
  SiglipShape shape_;
  FlowSettings settings_;
  Anchor anchor_;
  std::optional<PackedPass> pass_;
  std::vector<DeviceArray<std::byte>> frames_;
  DeviceArray<Picture> pictures_;
  DeviceTensor patches_;
};

}  // namespace sloop
