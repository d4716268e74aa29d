#include "models/smolvla/shape.h"

#include <fmt/core.h>

#include <cmath>

#include "base/error.h"

namespace sloop {
namespace {

// The checkpoint does not hold the VLM's config, but SmolVLM's towers and decoders all have this.
constexpr int kSmolHeadSize = 64;

}  // namespace

SmolVlaShape::SmolVlaShape()
    : vision{.prefix = "vision.",
             .stack = {.prefix = "vision.encoder.", .layers = 12, .hidden = 768, .mlp_width = 3072},
             .heads = 12,
             .patch_side = 16,
             .patches_across = 32},
      connector("connector"),
      backbone{.prefix = "backbone.", .layers = 16, .hidden = 960, .mlp_width = 2560},
      expert{.prefix = "expert.", .layers = 16, .hidden = 720, .mlp_width = 2048},
      heads{.query_heads = 15, .kv_heads = 5, .head_size = kSmolHeadSize} {}

SmolVlaShape::SmolVlaShape(const SafetensorsFolder& tensors) {
  const std::string vlm = root + "vlm_with_expert.vlm.model.";
  vision = read_siglip_shape(tensors, vlm + "vision_model.");
  vision.heads = vision.stack.hidden / kSmolHeadSize;
  // SigLIP's large tower would divide too, but has heads of 72.
  if (constexpr int kLargeTower = 1152;
      vision.stack.hidden % kSmolHeadSize != 0 || vision.stack.hidden == kLargeTower) {
    fail("the tower is {} wide, but only those with heads of {} are implemented",
         vision.stack.hidden, kSmolHeadSize);
  }
  connector = vlm + "connector.modality_projection.proj";
  const int joined =
      weight_extent(tensors, connector, 1, {vision.stack.hidden, kMlpWidthRange.most});
  // Loading refuses a width that is no square of patches.
  merge_side =
      static_cast<int>(std::lround(std::sqrt(joined / static_cast<double>(vision.stack.hidden))));
  if (vision.patches_across % merge_side != 0) {
    tensors.refuse(connector + ".weight",
                   fmt::format("joins {0} by {0} patches, which do not tile a view", merge_side));
  }

  backbone = read_stack(tensors, vlm + "text_model.", "mlp.up_proj");
  expert = read_stack(tensors, root + "vlm_with_expert.lm_expert.", "mlp.up_proj");
  if (expert.layers != backbone.layers || expert.hidden % 2 != 0 || expert.hidden < 4) {
    fail(
        "the action expert has {} layers of width {}, but needs the backbone's {} and an even "
        "width",
        expert.layers, expert.hidden, backbone.layers);
  }
  const std::string attention = backbone.layer_prefix(0) + "self_attn.";
  const auto count_heads = [&](const char* module) {
    return weight_extent(tensors, attention + module, 0,
                         {kSmolHeadSize, kSmolHeadSize * kHeadCountRange.most}) /
           kSmolHeadSize;
  };
  heads = {.query_heads = count_heads("q_proj"),
           .kv_heads = count_heads("k_proj"),
           .head_size = kSmolHeadSize};
  if (heads.query_heads % heads.kv_heads != 0) {
    fail("{} heads of queries cannot share {} of keys", heads.query_heads, heads.kv_heads);
  }
  vocabulary = weight_extent(tensors, backbone.prefix + "embed_tokens", 0, kVocabularyRange);
  state_width = weight_extent(tensors, root + "state_proj", 1, kChunkWidthRange);
  action_width = weight_extent(tensors, root + "action_in_proj", 1, kChunkWidthRange);
}

}  // namespace sloop
