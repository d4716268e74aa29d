#include "chat/media_reader.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/memory_limit.h"
#include "base/printable.h"
#include "chat/completion.h"

namespace sloop {
namespace {

constexpr size_t kRecentMediaBytes = size_t{256} << 20;
constexpr size_t kRecentMediaFiles = 256;
constexpr size_t kMostHeldMediaBytes = size_t{2} << 30;

struct MediaPart {
  MediaKind kind = MediaKind::image;
  int number = 0;  // Among those of its kind, from 1.
  std::string_view reference;
  size_t place = 0;  // Of its placeholder in the prompt's text.

  // Protocols add and join messages, so a message's number would mislead.
  [[nodiscard]] std::string name() const {
    constexpr size_t kLongestName = 200;
    const bool is_named = reference.size() <= kLongestName && !reference.starts_with("data:");
    return fmt::format("{} {}{}", name_of(kind), number,
                       is_named ? fmt::format(" ({})", printable(reference)) : "");
  }
};

std::vector<MediaPart> list_media(const Conversation& conversation) {
  static const std::map<ContentPart::Kind, MediaKind> kinds = {
      {ContentPart::Kind::image, MediaKind::image},
      {ContentPart::Kind::video, MediaKind::video},
      {ContentPart::Kind::audio, MediaKind::audio}};
  std::vector<MediaPart> parts;
  std::map<MediaKind, int> counts;
  for (const Message& message : conversation.messages) {
    for (const ContentPart& part : message.content) {
      if (const auto kind = kinds.find(part.kind); kind != kinds.end()) {
        parts.push_back({kind->second, ++counts[kind->second], part.value});
      }
    }
  }
  return parts;
}

// Where the template wrote `placeholder`. What the sender wrote stays text.
std::vector<size_t> find_placeholders(const MarkedText& text, std::string_view placeholder) {
  std::vector<size_t> places;
  for (size_t place = text.bytes().find(placeholder); place != std::string::npos;
       place = text.bytes().find(placeholder, place + 1)) {
    if (!text.has_data(place, place + placeholder.size())) {
      places.push_back(place);
    }
  }
  return places;
}

// Sorts the parts by their places. An answer that never saw one of them would mislead.
void place_parts(std::vector<MediaPart>& parts, const MarkedText& text, const Tower& tower) {
  std::map<MediaKind, std::vector<size_t>> places;
  for (MediaPart& part : parts) {
    if (part.number == 1) {
      const size_t found =
          (places[part.kind] = find_placeholders(text, tower.placeholder(part.kind))).size();
      const size_t sent = std::ranges::count(parts, part.kind, &MediaPart::kind);
      if (found != sent) {
        fail(
            "the chat template shows {} of the conversation's {} {} parts; it may take them only "
            "in the user's messages",
            found, sent, name_of(part.kind));
      }
    }
    part.place = places[part.kind][part.number - 1];
  }
  std::ranges::sort(parts, {}, &MediaPart::place);
}

}  // namespace

bool has_media(const Conversation& conversation) {
  return !list_media(conversation).empty();
}

struct MediaReader::Prepared {
  Prepared(const MediaDigest& of_file, std::vector<MediaPiece> made,
           std::shared_ptr<std::atomic<size_t>> total)
      : digest(of_file), pieces(std::move(made)), held_bytes(std::move(total)) {
    for (const MediaPiece& piece : pieces) {
      bytes += piece.span.input ? piece.span.input->host_bytes : 0;
    }
    *held_bytes += bytes;
  }
  Prepared(const Prepared&) = delete;
  Prepared& operator=(const Prepared&) = delete;
  ~Prepared() { *held_bytes -= bytes; }

  MediaDigest digest;
  std::vector<MediaPiece> pieces;
  std::shared_ptr<std::atomic<size_t>> held_bytes;
  size_t bytes = 0;
};

bool MediaReader::takes(MediaKind kind) const {
  return support_.tower != nullptr && !support_.tower->placeholder(kind).empty();
}

void MediaReader::check_kinds(const Conversation& conversation) const {
  for (const MediaPart& part : list_media(conversation)) {
    if (takes(part.kind)) {
      continue;
    }
    if (!support_.why_no_tower.empty()) {
      fail("{} cannot be read, since {}", part.name(), support_.why_no_tower);
    }
    fail("{} cannot be read: this model takes no {}; {}", part.name(), name_of(part.kind),
         part.kind == MediaKind::audio
             ? "Sloop hears with Qwen3-ASR, and reads no other chat model's audio tower"
             : fmt::format(
                   "{}Qwen3.5, 3.6, 3.8 and Qwen3-VL do, and a GGUF file needs its mmproj file",
                   part.kind == MediaKind::image ? "Gemma 4, " : ""));
  }
}

std::vector<int32_t> MediaReader::encode(const Conversation& conversation, const MarkedText& text,
                                         const Tokenizer& tokenizer,
                                         std::vector<MediaSpan>& media) const {
  std::vector<MediaPart> parts = list_media(conversation);
  if (parts.empty()) {
    return tokenizer.encode_marked(text);
  }
  place_parts(parts, text, *support_.tower);

  // A placeholder is a control token, so the texts around it are tokenised apart in any case.
  std::vector<int32_t> tokens;
  const auto append = [&](const std::vector<int32_t>& more) {
    tokens.insert(tokens.end(), more.begin(), more.end());
  };
  size_t done = 0;
  for (const MediaPart& part : parts) {
    if (std::ssize(tokens) > support_.most_tokens) {
      throw PromptTooLong(tokens.size(), support_.most_tokens);
    }
    append(tokenizer.encode_marked(text.slice(done, part.place)));
    done = part.place + support_.tower->placeholder(part.kind).size();
    if (*held_bytes_ > kMostHeldMediaBytes) {
      refuse(Refusal::Cause::queue_full, "the requests that run or wait hold {} MiB of media",
             kMostHeldMediaBytes >> 20);
    }
    PreparedFile file;
    try {
      file = prepare(part.kind, part.reference);
    } catch (const Error& error) {
      fail("{}: {}", part.name(), error.what());
    }
    for (MediaPiece piece : file->pieces) {
      append(tokenizer.encode(piece.markup));
      // The request then keeps the whole file alive, and so counted.
      piece.span.input = {file, piece.span.input.get()};
      piece.append_rows(tokens, media);
    }
  }
  append(tokenizer.encode_marked(text.slice(done, text.size())));
  return tokens;
}

MediaReader::PreparedFile MediaReader::prepare(MediaKind kind, std::string_view reference) const {
  const std::string file = read_media(reference, support_.access);
  const MediaDigest digest =
      digest_media({std::as_bytes(std::span(&kind, 1)), std::as_bytes(std::span(file))});
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = std::ranges::find(recent_, digest, &Prepared::digest);
        known != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, known);
      return *known;
    }
  }
  PreparedFile prepared =
      std::make_shared<Prepared>(digest, support_.tower->prepare(kind, file), held_bytes_);
  const std::scoped_lock lock(mutex_);
  recent_.push_front(prepared);
  recent_bytes_ += prepared->bytes;
  while (recent_bytes_ > share_of_limit(kRecentMediaBytes) || recent_.size() > kRecentMediaFiles) {
    recent_bytes_ -= recent_.back()->bytes;
    recent_.pop_back();
  }
  return prepared;
}

}  // namespace sloop
