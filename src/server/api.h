#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "server/exchange.h"

namespace sloop {
class ChatService;
}

namespace sloop::server {

inline constexpr size_t kMaxBodyBytes = size_t{32} << 20;

struct ApiOptions {
  std::string served_name;
  // A JSON object with fields for the completion requests that lack them.
  std::string default_request_params = "{}";
};

// Every route, with no socket and no access check. Any thread may call it, and no call blocks.
class Api {
 public:
  Api(ChatService& service, ApiOptions options);
  Api(const Api&) = delete;
  Api& operator=(const Api&) = delete;
  // Cancels what is unanswered. No responder or callback is called afterwards.
  ~Api();

  void handle(Request request, std::shared_ptr<Responder> responder);

  // For a caller that wants the answer whole: `"stream": true` gets a 400. `done` is called once,
  // on any thread, and must be quick.
  void call(Request request, std::function<void(Response)> done);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace sloop::server
