#pragma once

#include <atomic>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "media/source.h"
#include "models/tower.h"
#include "text/tokenizer/tokenizer.h"

namespace sloop {

struct MediaSupport {
  const Tower* tower = nullptr;  // It outlives the reader.
  std::string why_no_tower;      // If the model has one that is not in use.
  MediaAccess access;
  // Reading stops at a prompt that has grown past this, which bounds a request's host memory.
  int most_tokens = 0;
};

bool has_media(const Conversation& conversation);

// Puts the images, videos and recordings of a conversation into its prompt. Safe from any thread.
class MediaReader {
 public:
  explicit MediaReader(MediaSupport support = {}) : support_(std::move(support)) {}

  [[nodiscard]] bool takes(MediaKind kind) const;
  // Fails, naming the part, unless the model takes every part's kind.
  void check_kinds(const Conversation& conversation) const;

  // Tokenises `text`, which a template made of the conversation, with each part's rows in place of
  // its placeholder. It adds their places to `media`.
  std::vector<int32_t> encode(const Conversation& conversation, const MarkedText& text,
                              const Tokenizer& tokenizer, std::vector<MediaSpan>& media) const;

 private:
  struct Prepared;
  using PreparedFile = std::shared_ptr<const Prepared>;

  [[nodiscard]] PreparedFile prepare(MediaKind kind, std::string_view reference) const;

  MediaSupport support_;
  // Of all prepared files, whether requests hold them or `recent_` does.
  std::shared_ptr<std::atomic<size_t>> held_bytes_ = std::make_shared<std::atomic<size_t>>(0);
  // A client sends the same files again in every turn. The latest used is first.
  mutable std::mutex mutex_;
  mutable std::list<PreparedFile> recent_;
  mutable size_t recent_bytes_ = 0;
};

}  // namespace sloop
