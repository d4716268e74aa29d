#include "models/pi05/shape.h"

#include "base/error.h"

namespace sloop {
namespace {

constexpr int kPaliGemmaVisionHeads = 16;

}  // namespace

PaliGemmaShape::PaliGemmaShape()
    : vision{.prefix = "vision.",
             .stack = {.prefix = "vision.encoder.",
                       .layers = 27,
                       .hidden = 1152,
                       .mlp_width = 4304},
             .heads = kPaliGemmaVisionHeads,
             .patch_side = 14,
             .patches_across = 16},
      backbone{.prefix = "backbone.", .layers = 18, .hidden = 2048, .mlp_width = 16384},
      heads{.query_heads = 8, .kv_heads = 1, .head_size = 256},
      projector("projector"),
      table("table"),
      vocabulary(257152) {}

PaliGemmaShape::PaliGemmaShape(const SafetensorsFolder& tensors) {
  const std::string bare = "paligemma_with_expert.paligemma.";
  const std::string linear = "model.multi_modal_projector.linear";
  root = tensors.has(bare + linear + ".weight") || tensors.has(bare + linear + ".bias") ? ""
                                                                                        : "model.";
  const std::string paligemma = root + bare;
  const std::string tower = paligemma + "model.vision_tower.";
  const bool is_flat = tensors.has(tower + "post_layernorm.weight");
  vision = read_siglip_shape(tensors, is_flat ? tower : tower + "vision_model.");
  vision.heads = kPaliGemmaVisionHeads;
  backbone = read_stack(tensors, paligemma + "model.language_model.", "mlp.up_proj");
  projector = paligemma + linear;
  // The two are tied, and most files keep only the head.
  table = tensors.has(paligemma + "lm_head.weight") ? paligemma + "lm_head"
                                                    : backbone.prefix + "embed_tokens";
  vocabulary = weight_extent(tensors, table, 0, kVocabularyRange);

  const std::string attention = backbone.layer_prefix(0) + "self_attn.";
  const int head_size = weight_extent(tensors, attention + "k_proj", 0, {2, kMaxHeadSize});
  const int query_width = weight_extent(tensors, attention + "q_proj", 0,
                                        {head_size, head_size * kHeadCountRange.most});
  heads = {.query_heads = query_width / head_size, .kv_heads = 1, .head_size = head_size};
  if (head_size % 2 != 0) {
    tensors.refuse(attention + "k_proj.weight", "must have an even number of rows");
  }
}

Pi05Shape::Pi05Shape()
    : expert{.prefix = "expert.", .layers = 18, .hidden = 1024, .mlp_width = 4096},
      time_mlp("time_mlp"),
      action_width(32) {}

Pi05Shape::Pi05Shape(const SafetensorsFolder& tensors)
    : PaliGemmaShape(tensors),
      expert(
          read_stack(tensors, root + "paligemma_with_expert.gemma_expert.model.", "mlp.up_proj")),
      time_mlp(root +
               (tensors.has(root + "action_time_mlp_in.weight") ? "action_time_mlp" : "time_mlp")),
      action_width(weight_extent(tensors, root + "action_in_proj", 1, kChunkWidthRange)) {
  if (tensors.has(expert.prefix + "norm.weight") &&
      !tensors.has(expert.prefix + "norm.dense.weight")) {
    tensors.refuse(expert.prefix + "norm.weight", "is that of pi0, and only pi0.5 is supported");
  }
  if (expert.layers != backbone.layers || expert.hidden % 2 != 0 || expert.hidden < 4) {
    fail(
        "the action expert has {} layers of width {}, but needs the backbone's {} and an even "
        "width",
        expert.layers, expert.hidden, backbone.layers);
  }
}

}  // namespace sloop
