#include "models/whisper/whisper.h"

#include "models/encoders/whisper_layers.h"

namespace sloop {
namespace {

CrossAttention::Projections load_cross_attention(const Layer& layer) {
  ModelBuilder& builder = layer.builder;
  const Module keys = layer.module("encoder_attn.k_proj", layer.hidden);
  const Module values = layer.module("encoder_attn.v_proj", layer.hidden);
  return {.context = load_joined(layer, {keys, values}, /*unbiased=*/keys.name),
          .queries =
              load_dense(builder, layer.module("encoder_attn.q_proj", layer.hidden), layer.hidden),
          .output = load_dense(builder, layer.module("encoder_attn.out_proj", layer.hidden),
                               layer.hidden, Epilogue::add)};
}

}  // namespace

WhisperShape::WhisperShape(const Config& config)
    : bands(config.integer("num_mel_bins", {1, 512}, 80)),
      hidden(config.integer("d_model", kHiddenRange)),
      audio_rows(config.integer("max_source_positions", {50, 6000}, 1500)),
      context_tokens(config.integer("max_target_positions", {16, 4096}, 448)),
      vocabulary(config.integer("vocab_size", kVocabularyRange)),
      encoder_layers(config.integer("encoder_layers", kLayerRange)),
      decoder_layers(config.integer("decoder_layers", kLayerRange)),
      decoder_heads(read_encoder_heads(config, "decoder_attention_heads", hidden)) {}

Whisper::Convolution::Convolution(ModelBuilder& builder, const Module& module, int channels,
                                  int rows, int stride) {
  constexpr int kTaps = 3;
  std::vector<int32_t> indices;
  for (int centre = 0; centre < rows; centre += stride) {
    indices.insert(indices.end(), {centre - 1, centre, centre + 1 < rows ? centre + 1 : -1});
  }
  taps_ = {.data = builder.constant(indices), .taps = kTaps};
  product_ = {.weight = builder.convolution(module, channels, {channels, kTaps}),
              .bias = builder.bias({module}),
              .epilogue = Epilogue::gelu};
  windows_ = builder.activations(Activation::mixed, kTaps * channels);
}

void Whisper::Convolution::apply(const Pass& pass, const Tensor& input,
                                 const Tensor& output) const {
  const Tensor windows = windows_.first_rows(output.rows);
  pass.backend.gather_rows(
      {.source = input, .indices = taps_, .mode = Gather::join, .output = windows});
  product_.apply(pass, windows, output);
}

Whisper::Whisper(const Config& config, ModelBuilder& builder)
    : shape_(config),
      first_convolution_(builder, {"model.encoder.conv1", shape_.hidden}, shape_.bands,
                         shape_.frames(), /*stride=*/1),
      second_convolution_(builder, {"model.encoder.conv2", shape_.hidden}, shape_.hidden,
                          shape_.frames(), /*stride=*/2) {
  const int hidden = shape_.hidden;
  audio_positions_ =
      load_table(builder, {"model.encoder.embed_positions", shape_.audio_rows}, hidden);
  const AttentionGeometry heads = read_encoder_heads(config, "encoder_attention_heads", hidden);
  for (int index = 0; index < shape_.encoder_layers; ++index) {
    const Layer layer = whisper_layer(builder, "model.encoder.", hidden, index);
    encoder_blocks_.push_back(make_whisper_attention(layer, heads, /*key_bias=*/false));
    encoder_blocks_.push_back(make_whisper_feed_forward(layer, config, "encoder_ffn_dim"));
  }
  encoder_norm_ = load_layer_norm(builder, "model.encoder.layer_norm", hidden, kWhisperEpsilon);

  const Module table{"model.decoder.embed_tokens", shape_.vocabulary};
  const Module head{"proj_out", shape_.vocabulary};
  const bool tied = config.flag("tie_word_embeddings", true) &&
                    !builder.source().differ(head.weight(), table.weight());
  embedding_ =
      builder.matrix({table}, hidden, tied ? MatrixUse::tied_embedding : MatrixUse::embedding);
  head_.weight = tied ? embedding_ : builder.matrix({head}, hidden);
  text_positions_ =
      load_table(builder, {"model.decoder.embed_positions", shape_.context_tokens}, hidden);
  for (int index = 0; index < shape_.decoder_layers; ++index) {
    const Layer layer = whisper_layer(builder, "model.decoder.", hidden, index);
    decoder_layers_.push_back(
        {make_whisper_attention(layer, shape_.decoder_heads, /*key_bias=*/false),
         BlockNorm(layer, "encoder_attn_layer_norm", NormPlace::before),
         CrossAttention(builder, shape_.decoder_heads, load_cross_attention(layer)),
         make_whisper_feed_forward(layer, config, "decoder_ffn_dim")});
  }
  decoder_norm_ = load_layer_norm(builder, "model.decoder.layer_norm", hidden, kWhisperEpsilon);

  convolved_ = builder.activations(Activation::projected, hidden);
  residual_ = builder.activations(Activation::residual, hidden);
  selected_ = builder.activations(Activation::selected, hidden);
  logits_ = builder.activations(Activation::logits, shape_.vocabulary);
}

void Whisper::encode(const Pass& pass, const Pass& remembering, const Tensor& features) const {
  const Tensor convolved = convolved_.first_rows(shape_.frames());
  const Tensor residual = residual_.first_rows(shape_.audio_rows);
  first_convolution_.apply(pass, features, convolved);
  second_convolution_.apply(pass, convolved, residual);
  add_positions(pass, audio_positions_, /*axis=*/0, residual);
  for (const auto& block : encoder_blocks_) {
    block->forward(pass, residual);
  }
  pass.backend.normalize({.input = residual, .norm = encoder_norm_, .output = residual});
  for (const DecoderLayer& layer : decoder_layers_) {
    layer.cross_attention.remember(remembering, residual);
  }
}

void Whisper::decode(const Pass& pass, const Batch& listening) const {
  const BatchShape& shape = pass.batch.shape;
  const Tensor residual = residual_.first_rows(shape.rows);
  pass.backend.embed({.batch = pass.batch, .table = embedding_, .output = residual});
  add_positions(pass, text_positions_, /*axis=*/0, residual);
  for (const DecoderLayer& layer : decoder_layers_) {
    layer.self_attention->forward(pass, residual);
    layer.cross_attention.attend(pass, listening, layer.listening_norm.enter(pass, residual),
                                 residual);
    layer.feed_forward->forward(pass, residual);
  }
  const Tensor selected = selected_.first_rows(shape.outputs);
  pass.backend.select_outputs({.batch = pass.batch, .input = residual, .output = selected});
  pass.backend.normalize({.input = selected, .norm = decoder_norm_, .output = selected});
  head_.apply(pass.backend, RowRole::generated, selected, logits(shape.outputs));
}

}  // namespace sloop
