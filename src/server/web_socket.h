#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server/exchange.h"

namespace sloop::server {

inline constexpr size_t kMaxSocketMessageBytes = size_t{128} << 20;
inline constexpr int kMaxWebSockets = 64;

// The server speaks first, and then gives one binary answer to each binary message.
struct Dialogue {
  std::string greeting;
  // What it throws goes to the client as text, and closes that connection.
  std::function<std::string(std::string_view message)> answer;
};

// Runs the connections that an HttpServer hands over. One thread works out all answers in turn,
// while another goes on answering pings.
class WebSocketServer {
 public:
  // A client that answers no ping within the timeout is dropped.
  WebSocketServer(std::function<Dialogue()> open, std::chrono::seconds timeout);
  WebSocketServer(const WebSocketServer&) = delete;
  WebSocketServer& operator=(const WebSocketServer&) = delete;
  // Finishes the answer that is under way, and then closes every connection.
  ~WebSocketServer();

  [[nodiscard]] bool is_full() const;
  // Takes a TCP socket whose request has been read.
  void adopt(int descriptor, const Request& head);

 private:
  struct Shared;
  class Socket;

  std::unique_ptr<Shared> shared_;
};

}  // namespace sloop::server
