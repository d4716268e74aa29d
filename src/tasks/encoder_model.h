#pragma once

#include <memory>
#include <span>
#include <stop_token>
#include <string_view>
#include <vector>

#include "models/encoders/text_encoder.h"
#include "tasks/encoder_input.h"
#include "tasks/open.h"
#include "text/tokenizer/tokenizer.h"

namespace sloop {

class EncoderQueue;
class MediaRunner;
class Tower;

// What embedders, rerankers and deciders share. Each turns a request into EncoderInputs, and the
// vectors that come back into its answer; both of those run on the caller's thread.
class EncoderModel : public TaskModel {
 public:
  ~EncoderModel() override;

  [[nodiscard]] const TaskInfo& info() const final { return info_; }
  void load(const LoadProgress& progress) final;
  [[nodiscard]] Health health() const final;
  [[nodiscard]] TaskStatistics statistics() const final;
  void drain() final;
  void cancel_all() final;

  [[nodiscard]] int vocabulary() const { return network().traits().vocabulary; }

  // As EncoderQueue::submit().
  void submit(std::shared_ptr<const EncoderInputs> inputs, std::stop_token stop, EncoderDone done);
  // The same, but it waits.
  std::vector<float> run(std::shared_ptr<const EncoderInputs> inputs);

 protected:
  explicit EncoderModel(TaskSource source);

  struct Design {
    Task task = Task::embed;
    Encoder<TextEncoder>::Build build;
    Mask mask = Mask::bidirectional;
    Reduction reduction = Reduction::mean;
    int context_tokens = 0;        // What the checkpoint advises. 0: nothing.
    int least_tokens = 1;          // Of an input.
    std::shared_ptr<Tower> tower;  // Null if inputs have no media.
  };
  // A subclass's constructor calls this once.
  void plan(const Design& design);

  [[nodiscard]] const TaskSource& source() const { return source_; }
  [[nodiscard]] const std::string& family() const { return info_.family; }
  [[nodiscard]] const TextEncoder& network() const { return encoder_->network(); }
  [[nodiscard]] const Tower* tower() const { return design_.tower.get(); }
  [[nodiscard]] Tokenizer& tokenizer() const { return *tokenizer_; }
  // Fails if the tokenizer has none of that name.
  [[nodiscard]] int32_t token(std::string_view name) const;
  // A user's text, which cannot spell a control token.
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const;
  // A language model of any known family, without its head.
  [[nodiscard]] Encoder<TextEncoder>::Build headless_decoder() const;

 private:
  std::vector<float> forward(Pack& pack, std::span<const EncoderInput* const> inputs);

  TaskSource source_;
  std::unique_ptr<Tokenizer> tokenizer_;
  TaskInfo info_;
  Design design_;
  BatchLimits limits_;
  int batch_rows_ = 0;
  std::unique_ptr<Encoder<TextEncoder>> encoder_;
  std::unique_ptr<MediaRunner> media_;
  std::unique_ptr<EncoderQueue> queue_;  // Last, since its thread uses the rest.
};

}  // namespace sloop
