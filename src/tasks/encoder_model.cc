#include "tasks/encoder_model.h"

#include <algorithm>
#include <future>
#include <utility>

#include "engine/media_runner.h"
#include "models/encoders/pooled_decoder.h"
#include "tasks/encoder_queue.h"

namespace sloop {
namespace {

// An input runs whole, so the activations have as many rows as the longest. Few are longer.
constexpr int kUsualContextTokens = 8192;

struct DeviceHabits {
  int batch_rows;
  int batch_inputs;
  double stuck_seconds;
};

constexpr DeviceHabits kGpuHabits{.batch_rows = 16384, .batch_inputs = 256, .stuck_seconds = 60};
constexpr DeviceHabits kCpuHabits{.batch_rows = 1024, .batch_inputs = 32, .stuck_seconds = 3600};

}  // namespace

EncoderModel::EncoderModel(TaskSource source)
    : source_(std::move(source)),
      tokenizer_(load_tokenizer(*source_.checkpoint)),
      info_{.family = source_.config.text("model_type"),
            .on_gpu = !source_.backend->info().is_cpu()} {}

EncoderModel::~EncoderModel() = default;

Encoder<TextEncoder>::Build EncoderModel::headless_decoder() const {
  const Family decoder = find_encoding_family(source_.config);
  return [decoder, &config = source_.config](ModelBuilder& builder) {
    return PooledDecoder::build(decoder, config, builder);
  };
}

void EncoderModel::plan(const Design& design) {
  const TaskOptions& options = source_.options;
  design_ = design;
  encoder_ = std::make_unique<Encoder<TextEncoder>>(*source_.backend, *source_.weights,
                                                    options.format, design.build);
  const TextEncoder::Traits& traits = network().traits();
  if (tokenizer_->size() > traits.vocabulary) {
    fail("{} has {} tokens, but the model has embeddings for only {}",
         source_.checkpoint->origin("tokenizer.json"), tokenizer_->size(), traits.vocabulary);
  }
  const int advised = design.context_tokens > 0 ? design.context_tokens : traits.context_tokens;
  const int context = options.context_tokens > 0
                          ? options.context_tokens
                          : std::min({advised, traits.context_tokens, kUsualContextTokens});
  if (context < design.least_tokens || context > traits.context_tokens) {
    fail("a context of {} tokens is outside this model's range of {} to {}", context,
         design.least_tokens, traits.context_tokens);
  }

  const DeviceHabits& habits = info_.on_gpu ? kGpuHabits : kCpuHabits;
  batch_rows_ = options.batch_rows > 0 ? options.batch_rows : habits.batch_rows;
  const int inputs = std::clamp(batch_rows_ / design.least_tokens, 1, habits.batch_inputs);
  limits_ = {.prompt_rows = std::max(batch_rows_, context),
             .sequences = inputs,
             .outputs = inputs,
             .context_tokens = context};
  const ModelInfo& model = encoder_->info();
  info_.task = design.task;
  info_.format = model.format;
  info_.parameters = model.parameters;
  info_.context_tokens = context;
  info_.width = traits.width;
  info_.batch_inputs = inputs;
  info_.weight_bytes = model.weight_bytes;
  info_.planned_bytes = encoder_->bytes(limits_);
  if (design.tower) {
    info_.weight_bytes += design.tower->info().weight_bytes;
    info_.planned_bytes += MediaRunner::bytes(*source_.backend, design.tower->info(), limits_);
  }
}

void EncoderModel::load(const LoadProgress& progress) {
  encoder_->load(limits_, progress);
  if (design_.tower) {
    media_ = std::make_unique<MediaRunner>(*source_.backend, *design_.tower, limits_);
  }
  const bool is_recurrent = !encoder_->info().workload(limits_).delta.empty();
  queue_ = std::make_unique<EncoderQueue>(
      EncoderQueue::Options{.limits = limits_,
                            .batch_rows = batch_rows_,
                            .mask = design_.mask,
                            .shares_prefixes = design_.mask == Mask::causal && !is_recurrent,
                            .queued_requests = source_.options.queued_requests,
                            .stuck_seconds = (info_.on_gpu ? kGpuHabits : kCpuHabits).stuck_seconds,
                            .run = std::bind_front(&EncoderModel::forward, this)});
}

std::vector<float> EncoderModel::forward(Pack& pack, std::span<const EncoderInput* const> inputs) {
  std::vector<MediaWindow> windows;
  for (int segment = 0; const EncoderInput* input : inputs) {
    const std::span<Row> rows = pack.rows_of(segment++);
    if (input->second_text > 0) {
      network().mark_second_text(rows.subspan(input->second_text));
    }
    windows.push_back({.media = input->media, .rows = static_cast<int>(rows.size())});
  }
  const MediaRows* media = media_ ? media_->stage(windows) : nullptr;
  PackedPass pass = encoder_->begin(pack);
  pass.media = media;
  return download_tensor(pass.backend, network().forward(pass, design_.reduction));
}

int32_t EncoderModel::token(std::string_view name) const {
  const std::optional<int32_t> id = tokenizer_->find(name);
  if (!id) {
    fail("{} has no token {}, which this model needs", source_.checkpoint->origin("tokenizer.json"),
         name);
  }
  return *id;
}

std::vector<int32_t> EncoderModel::encode(std::string_view text) const {
  return tokenizer_->encode_marked({text, Origin::data});
}

void EncoderModel::submit(std::shared_ptr<const EncoderInputs> inputs, std::stop_token stop,
                          EncoderDone done) {
  if (inputs->size() == 0) {
    done({}, nullptr);
  } else {
    queue_->submit(std::move(inputs), std::move(stop), std::move(done));
  }
}

std::vector<float> EncoderModel::run(std::shared_ptr<const EncoderInputs> inputs) {
  const auto result = std::make_shared<std::promise<std::vector<float>>>();
  std::future<std::vector<float>> future = result->get_future();
  submit(std::move(inputs), {},
         [result](std::vector<float> vectors, const std::exception_ptr& error) {
           if (error) {
             result->set_exception(error);
           } else {
             result->set_value(std::move(vectors));
           }
         });
  return future.get();
}

Health EncoderModel::health() const {
  return queue_->health();
}

TaskStatistics EncoderModel::statistics() const {
  return queue_->statistics();
}

void EncoderModel::drain() {
  queue_->drain();
}

void EncoderModel::cancel_all() {
  queue_->cancel_all();
}

}  // namespace sloop
