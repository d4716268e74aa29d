#pragma once

// One request and its answer, apart from whatever carries them.

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sloop::server {

inline constexpr size_t kMaxBodyBytes = size_t{32} << 20;

struct Request {
  std::string method = "POST";
  std::string path;                                         // Without the query.
  std::map<std::string, std::string, std::less<>> headers;  // Names in lower case.
  std::string body;

  // Empty if absent.
  [[nodiscard]] std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

using Headers = std::vector<std::pair<std::string, std::string>>;

struct Response {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  Headers headers;
};

// The way back to a client. It gets either send(), or begin(), any number of write() and end().
// Any thread may call it, and no call waits for the client.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void send(Response response) = 0;

  // If not, only send() may be called.
  [[nodiscard]] virtual bool can_stream() const = 0;
  // The head's body is the stream's first piece. `on_silence` is called whenever nothing has been
  // written for some seconds. It must not block.
  virtual void begin(Response head, std::function<void()> on_silence) = 0;
  virtual void write(std::string piece) = 0;
  virtual void end() = 0;

  // `cancel` is called, on any thread, if the client goes or has gone before the answer's end.
  virtual void on_abandoned(std::function<void()> cancel) = 0;
};

}  // namespace sloop::server
