sloop_library(models
  SOURCES
    builder.cc config.cc input_meter.cc loader.cc model.cc packaging.cc
    registry.cc rounding_guide.cc shapes.cc survey.cc
    blocks/attention.cc blocks/block.cc blocks/decoder.cc blocks/delta_net.cc blocks/experts.cc
    blocks/mlp.cc
    blocks/rope.cc blocks/transformer.cc
    encoders/encoder.cc encoders/layers.cc encoders/pack.cc encoders/pooled_decoder.cc
    encoders/readout.cc
    bert/bert.cc
    ministral3/ministral3.cc
    drafts/dflash.cc drafts/mtp.cc drafts/stage.cc
    stored_weights.cc
    llama/llama.cc
    qwen2/qwen2.cc
    qwen3/qwen3.cc
    qwen3_5/qwen3_5.cc
  LINK sloop_ops)
