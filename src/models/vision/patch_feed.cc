#include "models/vision/patch_feed.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

namespace sloop {
namespace {

// Scales one frame of some patches into `tensor`, whose elements `convert` makes.
template <typename Element, typename Convert>
void upload_frame(Backend& backend, std::span<const uint8_t> values, const PixelScale& scale,
                  const Tensor& tensor, Convert convert) {
  std::array<std::array<Element, 256>, Image::kChannels> table{};
  for (int channel = 0; channel < Image::kChannels; ++channel) {
    for (int value = 0; value < 256; ++value) {
      const float level = static_cast<float>(value) / 255;
      table[channel][value] = convert((level - scale.mean[channel]) / scale.deviation[channel]);
    }
  }
  // In pieces that stay in the CPU's cache.
  constexpr int kPieceRows = 256;
  std::vector<Element> piece(kPieceRows * tensor.stride);
  const uint8_t* pixel = values.data();
  for (int first = 0; first < tensor.rows; first += kPieceRows) {
    const int rows = std::min(kPieceRows, tensor.rows - first);
    for (int row = 0; row < rows; ++row) {
      Element* const next = &piece[row * tensor.stride];
      for (int column = 0; column < tensor.columns; column += Image::kChannels) {
        next[column] = table[0][pixel[0]];
        next[column + 1] = table[1][pixel[1]];
        next[column + 2] = table[2][pixel[2]];
        pixel += Image::kChannels;
      }
    }
    backend.upload(tensor.row<Element>(first),
                   std::as_bytes(std::span(piece).first(rows * tensor.stride)));
  }
}

}  // namespace

BatchLimits PatchFeed::Design::limits() const {
  const int patches = most_rows * patching.block_patches();
  const int sequences = window_blocks == 0
                            ? most_images
                            : WindowFeed::most_windows(most_rows, most_images, window_blocks);
  return {.prompt_rows = patches, .sequences = sequences, .context_tokens = patches};
}

size_t PatchFeed::Design::bytes(const Backend& backend) const {
  const ScalarType type = backend.activation_type();
  const int patches = limits().prompt_rows;
  return DeviceTensor::bytes(type, patches, patching.frame_values()) +
         DeviceTensor::bytes(type, patches, patching.frames * patching.frame_values()) +
         (sizeof(int32_t) + sizeof(PatchNetwork::TableTaps)) * patches +
         levels * DeviceTensor::bytes(type, most_rows, width) +
         (window_blocks == 0 ? 0 : WindowFeed::bytes(limits()));
}

PatchFeed::PatchFeed(EncoderMemory& encoder, const Design& design)
    : encoder_(encoder), design_(design) {
  Backend& backend = encoder.backend();
  const ScalarType type = backend.activation_type();
  const Patching& patching = design.patching;
  const int patches = design.limits().prompt_rows;
  frame_ = DeviceTensor(backend, type, patches, patching.frame_values());
  pixels_ = DeviceTensor(backend, type, patches, patching.frames * patching.frame_values());
  std::vector<int32_t> counting(patches);
  std::iota(counting.begin(), counting.end(), 0);
  counting_ = DeviceArray<int32_t>(backend, counting);
  table_rows_ = DeviceArray<int32_t>(backend, counting.size() * PatchPass::kTableTaps);
  table_shares_ = DeviceArray<float>(backend, table_rows_.size());
  if (design.window_blocks > 0) {
    windows_.emplace(backend, design.limits(), design.window_blocks);
  }
  for (int level = 0; level < design.levels; ++level) {
    outputs_.emplace_back(backend, type, design.most_rows, design.width);
  }
}

PatchPass PatchFeed::upload(const PatchNetwork& tower, std::span<const Patches* const> images) {
  Pack pack(design_.limits());
  std::vector<int32_t> table_rows;
  std::vector<float> shares;
  int count = 0;
  for (const Patches* image : images) {
    const std::span<Row> rows = pack.add(image->count(), Mask::bidirectional);
    for (int patch = 0; patch < image->count(); ++patch) {
      const Patches::Place place = image->place_of(patch);
      rows[patch].positions = {0, place.line, place.column};
      for (const auto& [row, share] : tower.table_taps(*image, place)) {
        table_rows.push_back(row);
        shares.push_back(share);
      }
    }
    upload_pixels(*image, count);
    count += image->count();
  }
  table_rows_.upload(table_rows);
  table_shares_.upload(shares);
  PatchPass pass{encoder_.begin(pack),
                 pixels_.view().first_rows(count),
                 {.data = table_rows_.data(), .taps = PatchPass::kTableTaps},
                 table_shares_.data(),
                 {.data = counting_.data(), .taps = design_.patching.block_patches()}};
  if (windows_) {
    pass.windows = &windows_->upload(images, pass.batch);
  }
  return pass;
}

std::vector<Tensor> PatchFeed::levels(const PatchPass& pass) const {
  std::vector<Tensor> all;
  for (const DeviceTensor& output : outputs_) {
    all.push_back(output.view().first_rows(pass.pixels.rows / design_.patching.block_patches()));
  }
  return all;
}

void PatchFeed::upload_pixels(const Patches& patches, int first) {
  Backend& backend = encoder_.backend();
  const Tensor frame = frame_.view().first_rows(patches.count());
  for (int index = 0; index < design_.patching.frames; ++index) {
    const bool is_new = index < std::ssize(patches.frames);
    if (is_new && frame.type == ScalarType::f32) {
      upload_frame<float>(backend, patches.frames[index], patches.scale, frame, std::identity());
    } else if (is_new) {
      upload_frame<uint16_t>(backend, patches.frames[index], patches.scale, frame, float_to_bf16);
    }
    backend.copy_rows({.input = frame,
                       .output = pixels_.view().slice_rows(first, frame.rows),
                       .first_column = index * frame.columns});
  }
}

}  // namespace sloop
