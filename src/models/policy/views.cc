#include "models/policy/views.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace sloop {

// The references divide in doubles and truncate, so the longer side can come out a pixel short.
ImageSize fitted_size(ImageSize frame, int side) {
  const double ratio = std::max(frame.width, frame.height) / static_cast<double>(side);
  return {.width = static_cast<int>(frame.width / ratio),
          .height = static_cast<int>(frame.height / ratio)};
}

Views::Views(Backend& backend, SiglipShape shape, const FlowSettings& settings, Anchor anchor)
    : backend_(backend), shape_(std::move(shape)), settings_(settings), anchor_(anchor) {}

size_t Views::square_bytes() const {
  return sizeof(float) * shape_.view_patches() * shape_.patch_values();
}

size_t Views::bytes() const {
  return DeviceTensor::bytes(backend_.activation_type(), rows(), shape_.patch_values()) +
         count() * (square_bytes() + sizeof(Picture));
}

void Views::load(EncoderMemory& encoder, const BatchLimits& limits) {
  Pack pack(limits);
  for (int view = 0; view < count(); ++view) {
    pack.add(shape_.view_patches(), Mask::bidirectional);
    frames_.emplace_back(backend_, square_bytes());
  }
  pass_.emplace(encoder.begin(pack));
  pictures_ = DeviceArray<Picture>(backend_, count());
  patches_ = DeviceTensor(backend_, backend_.activation_type(), rows(), shape_.patch_values());
}

void Views::upload(std::span<const Frame> frames) {
  if (std::ssize(frames) != count()) {
    fail("the policy takes {} frames, not {}", count(), frames.size());
  }
  const int side = shape_.image_side();
  const int margins = anchor_ == Anchor::centre ? 2 : 1;
  std::vector<Picture> pictures;
  for (int view = 0; view < count(); ++view) {
    const Frame& frame = frames[view];
    const ImageSize box = fitted_size(frame.size, side);
    if (box.pixels() == 0) {
      fail("frame {} is {} by {}, which is too thin for an image", view, frame.size.width,
           frame.size.height);
    }
    const std::span<const std::byte> values =
        std::visit([](const auto& all) { return std::as_bytes(std::span(all)); }, frame.values);
    if (values.size() > frames_[view].size()) {
      frames_[view] = DeviceArray<std::byte>(backend_, values.size());
    }
    frames_[view].upload(values);
    pictures.push_back({.values = frames_[view].data(),
                        .is_float = std::holds_alternative<std::vector<float>>(frame.values),
                        .width = frame.size.width,
                        .height = frame.size.height,
                        .box_left = (side - box.width) / margins,
                        .box_top = (side - box.height) / margins,
                        .box_width = box.width,
                        .box_height = box.height});
  }
  pictures_.upload(pictures);
}

Tensor Views::cut_patches() const {
  backend_.cut_patches({.pictures = pictures_.data(),
                        .patch_side = shape_.patch_side,
                        .patches_across = shape_.patches_across,
                        .border = settings_.border,
                        .output = patches_.view()});
  return patches_.view();
}

}  // namespace sloop
